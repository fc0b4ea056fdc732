"""A camera: publishes a ten-frames-a-second video, over and over for ten minutes. VIDEO URL"""

import itertools
import sys
import time
from fractions import Fraction

import av

if __name__ == "__main__":
    with (
        av.open(sys.argv[1]) as source,
        av.open(sys.argv[2], "w", "rtsp", options={"rtsp_transport": "tcp"}) as target,
    ):
        video = target.add_stream_from_template(source.streams.video[0])
        contents = [bytes(packet) for packet in source.demux(video=0) if packet.size]
        for at, content in zip(range(6000), itertools.cycle(contents)):
            packet = av.Packet(content)
            packet.stream, packet.time_base, packet.pts, packet.dts = video, Fraction(1, 10), at, at
            target.mux(packet)
            time.sleep(0.1)
