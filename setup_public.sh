#!/usr/bin/env bash
# Makes .venv with the tested versions. PYTHON names the interpreter (default: python3).
#   bash setup_public.sh                only that
#   bash setup_public.sh --quickstart   then answer the bundled questions, and print the table
#   bash setup_public.sh --test         then run the tests
set -euo pipefail
root=$(dirname "$(readlink -f "$0")")
python=${PYTHON:-python3}

case "$*" in
  "" | --quickstart | --test) ;;
  -h | --help) sed -n '2,5s/^# //p' "$0"; exit ;;
  *) echo "usage: bash setup_public.sh [--quickstart | --test]" >&2; exit 2 ;;
esac

wanted=$(echo "$root" | cat - "$root/constraints.txt" "$root/pyproject.toml" | cksum)
if [[ $(cat "$root/.venv/installed" 2>/dev/null) != "$wanted" ]]; then
  [[ ! -x $root/.venv/bin/python ]] || python=$root/.venv/bin/python  # a .venv keeps its interpreter
  "$python" -c 'import sys; sys.exit(sys.version_info < (3, 15))' ||
    { echo "error: $python is older than 3.15: remove any .venv, and name a newer one in PYTHON" >&2; exit 1; }
  "$python" -m venv "$root/.venv"
  "$root/.venv/bin/python" -m pip install --constraint "$root/constraints.txt" --editable "${root}[test]"
  echo "$wanted" >"$root/.venv/installed"
fi

case "$*" in
  --quickstart)
    "$root/run_tqa.sh" HuggingFaceTB/SmolLM2-360M-Instruct --data bundled --max-new-tokens 32 --name quickstart
    "$root/eval.sh" tqa quickstart ;;
  --test) cd "$root" && .venv/bin/python -m pytest ;;
  *) echo "Ready. Next: bash $0 --quickstart" ;;
esac
