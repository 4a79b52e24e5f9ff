"""Whether this Triton's Python backend can be trusted with NumPy arrays. Standalone models get a copy."""

import numpy as np
import triton_python_backend_utils as triton


def refuse_a_corrupting_stub() -> None:
    """A stub built for NumPy 1 loads under NumPy 2, and then garbles tensors without an error."""
    sent = np.arange(1, 7, dtype=np.float32).reshape(2, 3)
    # Through DLPack, the stub builds the array itself, as it does for a request.
    received = triton.Tensor.from_dlpack("probe", triton.Tensor("probe", sent).to_dlpack()).as_numpy()
    if not np.array_equal(received, sent):
        raise triton.TritonModelException(
            f"This Triton's Python backend corrupts tensors under NumPy {np.__version__}. "
            "Install 'numpy<2' in the server's Python environment, or use a newer Triton."
        )
