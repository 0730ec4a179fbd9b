"""Drives a decoder as optimum and ONNX Runtime's model builder export it. Runs in a worker."""

import time
from pathlib import Path

import numpy as np

# For sizes that a file leaves open.
_HEAD_SIZE, _ENCODER_LENGTH, _WHISPER_FRAMES = 64, 64, 1500


class Decoder:
    def __init__(self, engine, model, threads):
        if engine == "netweld":
            import netweld

            self.session = netweld.compile(model, threads=threads)
        else:
            import onnxruntime

            options = onnxruntime.SessionOptions()
            options.intra_op_num_threads, options.log_severity_level = threads, 4
            self.session = onnxruntime.InferenceSession(str(model), options)
        self.inputs = {given.name: given.shape for given in self.session.get_inputs()}
        self.outputs = [output.name for output in self.session.get_outputs()]
        self.fixed = {}
        if shape := self.inputs.get("encoder_hidden_states"):
            length = _ENCODER_LENGTH if "encoder_attention_mask" in self.inputs else _WHISPER_FRAMES
            states = np.random.default_rng(0).standard_normal((1, length, shape[2]), np.float32)
            mask = np.ones((1, length), np.int64)
            self.fixed = {"encoder_hidden_states": states / 4, "encoder_attention_mask": mask}

    def start(self):
        self.done, self.past = 0, {}
        for name, shape in self.inputs.items():
            if name.startswith("past"):
                size = shape[3] if isinstance(shape[3], int) else _HEAD_SIZE
                self.past[name] = np.zeros((1, shape[1], 0, size), np.float32)

    def _step(self, tokens):
        places = np.arange(self.done, self.done + len(tokens))
        feeds = self.past | self.fixed
        feeds |= {"input_ids": np.array([tokens]), "use_cache_branch": np.array([self.done > 0])}
        feeds |= {"position_ids": places[None], "cache_position": places}
        feeds["attention_mask"] = np.ones((1, places[-1] + 1), np.int64)
        arrays = self.session.run(None, {name: feeds[name] for name in self.inputs})
        results = dict(zip(self.outputs, arrays, strict=True))
        for name in self.past:
            if not (self.done and ".encoder." in name):
                self.past[name] = results[name.replace("past_key_values", "present")]
        self.done += len(tokens)
        return results["logits"][0, -1].copy()

    def steps(self, feeds):
        """Each list of tokens in turn: the seconds that each step took, and its last logits."""
        seconds, logits = [], []
        for tokens in feeds:
            start = time.perf_counter()
            logits.append(self._step(tokens))
            seconds.append(time.perf_counter() - start)
        return seconds, logits

    def peak_megabytes(self):
        """VmHWM counts mapped files too."""
        status = Path("/proc/self/status").read_text()
        return int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6
