"""Prints the seconds that llama.cpp takes from nothing to its first token: FILE PROMPT THREADS.

It needs llama-cpp-python. Python's start and the loading of the library are not counted.
"""

import importlib
import logging
import sys
import time

import numpy as np

# The least that it allocates, so that no time goes into a cache that stays empty.
CONTEXT = 256


def main(path: str, prompt: str, threads: str) -> None:
    ll = importlib.import_module("llama_cpp")
    logging.getLogger("llama-cpp-python").setLevel(logging.CRITICAL + 1)
    text = prompt.encode()
    ids = (ll.llama_token * CONTEXT)()

    start = time.perf_counter()
    ll.llama_backend_init()
    model = ll.llama_model_load_from_file(path.encode(), ll.llama_model_default_params())
    if not model:
        sys.exit(f"llama.cpp cannot load {path}")
    params = ll.llama_context_default_params()
    params.n_ctx = params.n_batch = params.n_ubatch = CONTEXT
    params.n_threads = params.n_threads_batch = int(threads)
    context = ll.llama_init_from_model(model, params)
    vocabulary = ll.llama_model_get_vocab(model)
    count = ll.llama_tokenize(vocabulary, text, len(text), ids, CONTEXT, True, True)
    if ll.llama_decode(context, ll.llama_batch_get_one(ids, count)) != 0:
        sys.exit("llama_decode failed")
    logits = ll.llama_get_logits_ith(context, -1)
    np.ctypeslib.as_array(logits, (ll.llama_vocab_n_tokens(vocabulary),)).argmax()
    print(time.perf_counter() - start)


if __name__ == "__main__":
    main(*sys.argv[1:])
