"""piper_speak.py VOICE: speaks sentences."""

import sys

from piper import PiperVoice, SynthesisConfig

from applications.measuring import measure
from applications.texts import sentences

# With noise, no two runs give the same sound.
STEADY = SynthesisConfig(noise_scale=0, noise_w_scale=0)

measure(
    lambda: PiperVoice.load(sys.argv[1]),
    lambda voice, text: [chunk.audio_float_array for chunk in voice.synthesize(text, STEADY)],
    ["Hello.", *sentences()[:8]],
)
