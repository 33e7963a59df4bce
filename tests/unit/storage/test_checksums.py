import pytest

from tasks.storage.checksums import MARKER_FILE, DamagedMarkerError, Marker


def test_every_bit_flip_in_marker_is_detected():
    marker = Marker({"seconds": 12}, {"member.safetensors": ["0" * 64]}, {})
    content = marker.serialize().encode()
    assert Marker.parse(content, MARKER_FILE) == marker
    for bit_index in range(len(content) * 8):
        damaged = bytearray(content)
        damaged[bit_index // 8] ^= 1 << bit_index % 8
        with pytest.raises(DamagedMarkerError):
            Marker.parse(damaged, MARKER_FILE)
