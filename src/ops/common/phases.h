// Keeps the send and receive halves of an exchange in turn.
#pragma once

#include "core/base/arguments.h"

namespace shunt {

class Phases {
 public:
  static bool sends(shunt_phase phase) { return phase != SHUNT_PHASE_RECEIVE; }
  static bool receives(shunt_phase phase) { return phase != SHUNT_PHASE_SEND; }

  // Call it once the other arguments have passed, so that a refused call leaves the turn as it was.
  void take_turn(shunt_phase phase) {
    check_enum(phase, kPhaseNames, "phase");
    require(!sent_ || !sends(phase), "phase is {}, but the last SEND has not been followed by its RECEIVE",
            kPhaseNames.of(phase));
    require(sent_ || sends(phase), "phase is SHUNT_PHASE_RECEIVE, but no SEND came before it");
    sent_ = !receives(phase);
  }

 private:
  bool sent_ = false;
};

}  // namespace shunt
