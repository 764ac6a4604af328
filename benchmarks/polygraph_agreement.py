"""Our RAUQ and prediction-rejection ratio beside lm-polygraph's. Run it with that one's Python.

./run_tqa.sh MODEL --data DIR --split validation --limit 20 --dtype float32 && ./eval.sh tqa MODEL
ENV/bin/python benchmarks/polygraph_agreement.py MODEL
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from lm_polygraph.ue_metrics import PredictionRejectionArea
from lm_polygraph.ue_metrics.ue_metric import get_random_scores, normalize_metric
from peers import polygraph_rauq
from transformers import AutoTokenizer

model = sys.argv[1]
folder = Path("runs/tqa", Path(model).name, "validation")
budget = json.loads((folder / "manifest.json").read_text())["settings"]["max_new_tokens"]
rows = pd.concat(map(pd.read_parquet, folder.glob("*.parquet")))
rauq = polygraph_rauq({"model": model, "dtype": "float32", "device": "cpu", "budget": budget})
decode = AutoTokenizer.from_pretrained(model).decode
responses, theirs = zip(*(rauq(decode(ids)) for ids in rows.prompt_ids), strict=True)
same = sum(a == list(b[: len(a)]) for a, b in zip(responses, rows.response_ids, strict=True))
gap = np.abs(np.stack(rows.rauq)[:, 0] - theirs).max()
print(f"{same} of {len(rows)} responses are the same; RAUQ differs by at most {gap:.1e}")

area, right = PredictionRejectionArea(), rows.correct.to_numpy(float)
prr = normalize_metric(area(theirs, right), area(-right, right), get_random_scores(area, right))
table = pd.read_csv(Path("tables_tqa_trace_jacobian_answer", Path(model).name, "results.csv"))
ours = table.set_index(["method", "test", "subset"]).prr["rauq", "tqa", "all"]
print(f"PRR: ours {ours:.4f}, theirs {prr:.4f} (it samples the random order's area)")
