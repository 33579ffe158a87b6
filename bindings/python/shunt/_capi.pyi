# SWIG generates this module from capi.h. The rest of the package gives it types.
from typing import Any

def __getattr__(name: str) -> Any: ...
