"""Functions that corrupt a file in a local or S3 store."""


def flip_bit(file, byte_index=None):
    content = _read_bytes(file)
    content[len(content) // 2 if byte_index is None else byte_index] ^= 1
    _write_bytes(file, content)


def truncate_file(file):
    content = _read_bytes(file)
    _write_bytes(file, content[: len(content) // 2])


def delete_file(file):
    file.delete()


DAMAGE_FUNCTIONS = (flip_bit, truncate_file, delete_file)


def _read_bytes(file):
    with file.open_local_file() as path:
        return bytearray(path.read_bytes())


def _write_bytes(file, content):
    with file.write_atomically() as path:
        path.write_bytes(content)
