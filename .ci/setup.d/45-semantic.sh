# The [semantic] extra, for tests/features/memory/test_semantic.py. It lies apart, so that all else is tested without it.
SEMANTIC_PACKAGES="${XDG_CACHE_HOME:-$HOME/.cache}/harness-ci/semantic-$(cat .python-version)/site-packages"
uv pip install --quiet --upgrade --python .venv/bin/python --target "$SEMANTIC_PACKAGES" onnxruntime tokenizers
export SEMANTIC_PACKAGES
