"""speak.py VOICE FOLDER: writes recordings at 16 kHz of wake words and sentences, with pauses and hiss."""

import sys
from pathlib import Path

import numpy as np
from piper import PiperVoice, SynthesisConfig
from scipy.io import wavfile
from scipy.signal import resample_poly

from applications.texts import batches, sentences

RATE = 16000
CALLS = ["Alexa.", "Hey Jarvis.", "Hey Mycroft.", "What's the weather?", "Set a ten minute timer.", "Alexa."]

voice, folder = PiperVoice.load(sys.argv[1]), Path(sys.argv[2])
folder.mkdir()
chance = np.random.default_rng(0)
for number, (call, others) in enumerate(zip(CALLS, batches(sentences(), [0, 1, 2, 3, 4, 6]), strict=True)):
    parts = [np.zeros(RATE)]
    for text in (call, *others):
        for chunk in voice.synthesize(text, SynthesisConfig(noise_scale=0, noise_w_scale=0)):
            parts.append(resample_poly(chunk.audio_float_array, RATE, chunk.sample_rate))
        parts.append(np.zeros(chance.integers(RATE // 2, 2 * RATE)))
    sound = np.concatenate(parts)
    wavfile.write(folder / f"{number}.wav", RATE, chance.normal(16000 * sound, 50).astype(np.int16))
