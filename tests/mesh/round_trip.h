// Dispatch and combine with no experts between them. Each rank has one expert, and every token chooses them all.
#pragma once

#include "collectives/trial.h"

namespace shunt::test {

struct RoundTripCase {
  std::string name;
  bool combines = true;  // otherwise the trial ends after dispatch
  int rounds = 3;
};

class RoundTrip : public Trial {
 public:
  RoundTrip(const Rank& rank, const RoundTripCase& param);

  const Plan& plan() const override { return dispatch_; }
  void prepare(int round) override;
  shunt_status try_queue() const override;
  void queue_overwrite() const override;
  void check() const override;

  const Plan& combine_plan() const { return combine_; }
  shunt_status try_dispatch() const;
  shunt_status try_combine() const;

 private:
  Table tokens_of(int rank) const;

  const Rank& rank_;
  bool combines_;
  Plan dispatch_;
  Plan combine_;
  DeviceArray workspace_;
  DeviceMatrix tokens_;
  DeviceArray ids_;
  DeviceArray weights_;
  DeviceMatrix rows_;
  DeviceArray offsets_;
  DeviceArray origins_;
  DeviceArray routes_;
  DeviceMatrix output_;
  int round_ = 0;
};

inline TrialCase trial(const RoundTripCase& param) { return trial_of<RoundTrip>(param); }

}  // namespace shunt::test
