"""Scores held-out clicks again and again, while train_clicks.py updates the model.

    hotrow serve --data-dir clicks-store &
    python serve_clicks.py &
    python train_clicks.py --store hotrow://127.0.0.1:7700 --dense clicks.pt

The rows follow the training by themselves. The dense weights come from the trainer's file.
"""

import argparse
import itertools
import sys
import time
from pathlib import Path

import torch

import clicks
import hotrow
from click_model import TABLES, ClickModel


def main() -> None:
    """Serves until Ctrl-C, or for --rounds."""
    parser = argparse.ArgumentParser(description="Follows the click model as it is trained.")
    parser.add_argument("files", nargs="*", type=Path, help="the trainer's, if it has any")
    parser.add_argument("--store", default="hotrow://127.0.0.1:7700")
    parser.add_argument("--dense", type=Path, default=Path("clicks.pt"), help="the trainer's")
    parser.add_argument("--rounds", type=int, help="how often to score (default: until Ctrl-C)")
    arguments = parser.parse_args()
    held_out = clicks.held_out(arguments.files)
    device = "cuda" if torch.cuda.is_available() else "cpu"

    with hotrow.open(arguments.store, wait_for_server=True) as store:
        if not arguments.dense.exists():
            print(f"waiting for the trainer to write {arguments.dense}", file=sys.stderr)
        while not arguments.dense.exists():
            time.sleep(0.1)
        model = ClickModel([store.table(name) for name in TABLES], "64MiB").to(device).eval()
        for _ in itertools.islice(itertools.count(), arguments.rounds):
            model.load_state_dict(
                torch.load(arguments.dense, map_location=device, weights_only=True)
            )
            loss = model.loss_on(held_out)
            stats = model.bags.stats()
            hits = stats["hits"] / (stats["hits"] + stats["misses"])
            print(f"held-out loss: {loss:.4f}, hits on {stats['device']}: {hits:.0%}", flush=True)
            time.sleep(1)


if __name__ == "__main__":
    try:
        main()
    except (hotrow.Error, clicks.BadFileError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        pass
