#include "core/device/fault.h"

#include "core/base/error.h"

namespace shunt {

void throw_fault(Fault fault) {
  switch (fault.kind) {
    case FaultKind::kNone: return;
    case FaultKind::kBadExpertId:
      fail(SHUNT_ERROR_BAD_INPUT, "ids holds {}, which is neither -1 nor an expert; it counted as unused", fault.value);
    case FaultKind::kBadExpertMap:
      fail(SHUNT_ERROR_BAD_INPUT, "expert_map gives expert {} no valid slot; it counted as unused", fault.value);
    case FaultKind::kBadGroup:
      fail(SHUNT_ERROR_BAD_INPUT, "group {} has an invalid size, offset, stride or pointer; it was skipped",
           fault.value);
    case FaultKind::kBadOrigin:
      fail(SHUNT_ERROR_BAD_INPUT, "origins is out of range at row {}; the row was skipped", fault.value);
    case FaultKind::kWorkspaceInUse:
      fail(SHUNT_ERROR_BAD_INPUT, "two executions used one workspace at the same time; make the plan anew");
    case FaultKind::kOverflow:
      fail(SHUNT_ERROR_OVERFLOW, "rank {} was sent more rows than receive_capacity; this step's outputs are undefined",
           fault.value);
    case FaultKind::kTimeout:
      fail(SHUNT_ERROR_TIMEOUT, "rank {} did not answer within timeout_ms; the mesh is finished", fault.value);
    case FaultKind::kPeerGaveUp:
      fail(SHUNT_ERROR_TIMEOUT, "rank {} timed out or was aborted while its data was in transit; the mesh is finished",
           fault.value);
    case FaultKind::kAborted: fail(SHUNT_ERROR_ABORTED, "the mesh was aborted");
  }
}

}  // namespace shunt
