"""Each library as its users call it. A function loads it and gives back one whole job.

A job returns a list of arrays and texts. Nothing here knows which runtime is underneath.
"""

import sys
import wave

import numpy as np

from benchmarks.clients import materials
from benchmarks.clients.materials import SENTENCES

MINILM, SMOLLM = "Xenova/all-MiniLM-L6-v2", "HuggingFaceTB/SmolLM2-135M-Instruct"
CLIENTS = {}


def client(distribution, job):
    def register(load):
        CLIENTS[load.__name__] = (load, distribution, job)
        return load

    return register


@client("rapidocr", "Read four lines from a page")
def rapidocr(folder):
    from rapidocr import RapidOCR

    models = {"Det": "PP-OCRv6_det_small", "Rec": "PP-OCRv6_rec_small"}
    models["Cls"] = "ch_ppocr_mobile_v2.0_cls_mobile"
    paths = {  # given their paths, it downloads nothing
        f"{step}.model_path": materials.shipped("rapidocr", f"models/{name}.onnx")
        for step, name in models.items()
    }
    reader, page = RapidOCR(params=paths), materials.page_of_text()

    def job():
        found = reader(page)
        return [*found.txts, found.boxes, np.float32(found.scores)]

    return job


@client("magika", "Name the types of three files")
def magika(folder):
    from magika import Magika

    identifier, paths = Magika(), [np.__file__, *materials.photographs()]

    def job():
        found = identifier.identify_paths(paths)
        return [*(str(f.output.label) for f in found), np.float32([f.score for f in found])]

    return job


@client("nudenet", "Find faces in two portraits")
def nudenet(folder):
    from nudenet import NudeDetector

    detector, portraits = NudeDetector(), materials.portraits()

    def job():
        found = [each for portrait in portraits for each in detector.detect(portrait)]
        boxes, scores = [f["box"] for f in found], [f["score"] for f in found]
        return [*(f["class"] for f in found), np.array(boxes), np.float32(scores)]

    return job


@client("fastembed", "Embed four sentences with MiniLM")
def fastembed(folder):
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    TextEmbedding.add_custom_model(MINILM, PoolingType.MEAN, True, ModelSource(hf=MINILM), 384)
    model = TextEmbedding(MINILM, str(folder), specific_model_path=materials.text_model(MINILM))
    return lambda: list(model.embed(SENTENCES))


@client("piper-tts", "Speak a sentence, without noise")
def piper(folder):
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(materials.voice())
    settings = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: [chunk.audio_float_array for chunk in voice.synthesize(SENTENCES[0], settings)]


@client("silero-vad", "Find the speech in a recording")
def silero(folder):
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    if not (recording := folder / "speech.wav").exists():  # both runtimes hear the same file
        from piper import PiperVoice, SynthesisConfig

        with wave.open(str(recording), "wb") as file:
            voice = PiperVoice.load(materials.voice())
            voice.synthesize_wav(SENTENCES[1], file, SynthesisConfig(noise_scale=0))
    with wave.open(str(recording)) as file:
        samples = np.frombuffer(file.readframes(file.getnframes()), np.int16) / 2**15
        times = np.arange(0, len(samples), file.getframerate() / 16000)
    speech = np.pad(np.interp(times, np.arange(len(samples)), samples), 8000)
    audio, model = torch.from_numpy(np.tile(speech, 2)).float(), load_silero_vad(onnx=True)

    def job():
        spans = get_speech_timestamps(audio, model)
        last = model(audio[16000:16512], 16000).numpy()
        return [np.array([[span["start"], span["end"]] for span in spans]), last]

    return job


@client("ultralytics", "Detect with YOLO11n (untrained)")
def ultralytics(folder):
    from ultralytics import YOLO

    model, picture = YOLO(materials.detector(folder), "detect"), materials.photographs()[0]

    def job():
        boxes = model.predict(picture, conf=1e-5, max_det=20, verbose=False)[0].boxes
        return [boxes.cls.numpy().astype(int), boxes.xyxy.numpy(), boxes.conf.numpy()]

    return job


def _optimum(kind, path, **options):
    import optimum.onnxruntime
    from transformers import AutoTokenizer

    model = getattr(optimum.onnxruntime, kind).from_pretrained(path, **options)
    return model, AutoTokenizer.from_pretrained(path)


@client("optimum-onnx", "`ORTModelForFeatureExtraction` on MiniLM")
def optimum_features(folder, **options):
    path = materials.text_model(MINILM)
    model, tokenizer = _optimum("ORTModelForFeatureExtraction", path, subfolder="onnx", **options)
    batch = tokenizer(SENTENCES, padding=True, return_tensors="pt")
    return lambda: [model(**batch).last_hidden_state.numpy()]


@client("optimum-onnx", "The same with I/O binding")
def optimum_binding(folder):
    return optimum_features(folder, use_io_binding=True)


@client("optimum-onnx", "`ORTModelForCausalLM`, 20 tokens of SmolLM2")
def optimum_generation(folder):
    model, tokenizer = _optimum("ORTModelForCausalLM", materials.exported_decoder(SMOLLM, folder))
    prompt = tokenizer("The three largest cities of Europe are", return_tensors="pt")
    options = {"min_new_tokens": 20, "max_new_tokens": 20, "do_sample": False}
    return lambda: tokenizer.batch_decode(model.generate(**prompt, **options))


@client("sentence-transformers", "Embed four sentences with MiniLM")
def sentence_transformers(folder):
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(materials.text_model(MINILM), backend="onnx")
    return lambda: [model.encode(SENTENCES)]


def load(name, folder, stand_in):
    """In a worker. The one difference between the two sides is `install`."""
    if stand_in:
        import netweld.compat

        netweld.compat.install()
    from netweld.bench.engines import Loaded

    return Loaded(CLIENTS[name][0](folder), None)


def has_real_runtime(loaded):
    inner = sys.modules.get("onnxruntime.capi.onnxruntime_pybind11_state")
    return inner is not None and not inner.__file__.endswith(".py")
