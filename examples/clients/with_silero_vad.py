"""Find the speech between silences with Silero VAD. It needs PyTorch, and Piper to make the speech."""

import json

import numpy as np
import torch
from silero_vad import get_speech_timestamps, load_silero_vad
from with_piper import speak

RATE = 16_000

speech, rate = speak("Good morning to you.")
speech = np.interp(np.arange(0, len(speech), rate / RATE), np.arange(len(speech)), speech)
silence = np.zeros(RATE)
audio = torch.tensor(np.concatenate([silence, speech, silence, speech / 4, silence]), dtype=torch.float32)

model = load_silero_vad(onnx=True)
segments = [[x["start"], x["end"]] for x in get_speech_timestamps(audio, model)]
print(json.dumps({"segments": segments, "probabilities": model.audio_forward(audio, RATE).tolist()}))
