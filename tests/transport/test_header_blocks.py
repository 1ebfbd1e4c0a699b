"""HPACK, judged by the `hpack` package's own encoder and decoder."""

from contextlib import suppress

import hpack
import pytest
from hypothesis import given
from hypothesis import strategies as st

from salver.transport.http2.header_blocks import HeaderDecoder, encode_headers

NAMES = st.sampled_from([b"user-agent", b"grpc-timeout", b"te", b"x" * 200])
VALUES = st.sampled_from([b"", b"/a", b"trailers", b"y" * 1500]) | st.binary(max_size=200)
REQUEST_PSEUDO_HEADERS = (b":method", b":scheme", b":path", b":authority")  # of these, the first counts
BLOCKS = st.lists(st.tuples(NAMES, VALUES, st.booleans()), max_size=4)


@given(st.lists(st.tuples(BLOCKS, st.booleans(), st.none() | st.integers(0, 4096)), max_size=8))
def test_a_connections_blocks_are_read_in_turn(turns):
    encoder, decoder = hpack.Encoder(), HeaderDecoder()
    for headers, huffman, table_size in turns * 3:  # the same bytes can mean something else the next time
        if table_size is not None:
            encoder.header_table_size = table_size
        assert decoder.decode(encoder.encode(headers, huffman)) == {name: value for name, value, _ in headers}


@given(st.lists(st.tuples(NAMES, VALUES)))
def test_our_blocks_are_read_by_another_decoder(headers):
    assert hpack.Decoder(10**6).decode(encode_headers(headers), raw=True) == headers


@given(st.binary(max_size=20))
def test_any_bytes_are_read_as_another_decoder_reads_them(block):
    ours = theirs = None
    with suppress(ValueError):
        ours = HeaderDecoder().decode(block)
    with suppress(hpack.HPACKError):
        fields = hpack.Decoder().decode(block, raw=True)
        theirs = dict(fields) | {name: value for name, value in reversed(fields) if name in REQUEST_PSEUDO_HEADERS}
    if ours is not None:
        ours.pop(b":repeated", None)
    assert ours == theirs


def test_a_small_block_cannot_expand_without_limit():
    block = hpack.Encoder().encode([(b"a", b"b" * 4000)] * 100)
    assert len(block) < 5000
    with pytest.raises(ValueError, match="over the limit"):
        HeaderDecoder().decode(block)


def test_the_blocks_that_are_remembered_stay_small():
    decoder, small, large = HeaderDecoder(), encode_headers([(b"a", b"b")]), encode_headers([(b"a", b"b" * 20_000)])
    assert decoder.decode(small) is decoder.decode(small)
    assert decoder.decode(large) is not decoder.decode(large)


def test_an_index_of_more_than_one_byte():
    encoder, decoder, headers = hpack.Encoder(), HeaderDecoder(), {b"%d" % number: b"" for number in range(100)}
    assert [decoder.decode(encoder.encode(headers)) for _ in range(2)] == [headers, headers]
