"""Language models: streams of tokens that own their key-value caches."""

from lissom.decoding.decoder import Decoder, load_decoder
from lissom.decoding.stream import Stream

__all__ = ["Decoder", "Stream", "load_decoder"]
