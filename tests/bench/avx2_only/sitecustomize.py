"""With this folder on its PYTHONPATH, vLLM loads its AVX2 kernels. It has no setting for that."""

import torch

torch.cpu._is_avx512_supported = torch.cpu._is_avx512_bf16_supported = lambda: False
