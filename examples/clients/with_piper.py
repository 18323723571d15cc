"""Speak with Piper. Its noise is turned off, since no two runtimes draw the same random numbers."""

import json

import numpy as np
from huggingface_hub import hf_hub_download
from piper import PiperVoice, SynthesisConfig

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def speak(text):
    """The samples, and how many make a second."""
    voice = PiperVoice.load(*(hf_hub_download("rhasspy/piper-voices", name) for name in (VOICE, f"{VOICE}.json")))
    chunks = voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return np.concatenate([chunk.audio_float_array for chunk in chunks]), voice.config.sample_rate


if __name__ == "__main__":
    print(json.dumps({"samples": speak("Good morning.")[0].tolist()}))
