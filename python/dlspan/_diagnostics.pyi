# dlspan._core makes this module.

abi_version: int
c_api_version: int

def driver_state() -> tuple[str, int, int]:
    """Why the CUDA driver cannot be used, or ""; its version; and how many devices it has."""
