"""Saves a tiny random model with a real one's tokenizer: python -m soak.model HUB_ID FOLDER."""

import json
import shutil
import sys
from pathlib import Path

from huggingface_hub import snapshot_download

from support.checkpoints import save_tiny

real, folder = Path(snapshot_download(sys.argv[1], allow_patterns=["*.json"])), Path(sys.argv[2])
size = json.loads((real / "config.json").read_text())["vocab_size"]
save_tiny(folder, vocab_size=size, hidden_size=24, num_hidden_layers=1, max_position_embeddings=1024)
for name in ("tokenizer.json", "tokenizer_config.json"):
    shutil.copy(real / name, folder)
