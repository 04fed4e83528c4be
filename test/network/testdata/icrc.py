"""Prints how many IPv4 frames of a capture there are, and for how many scapy computes another ICRC."""
import sys

from scapy.contrib.roce import BTH
from scapy.layers.inet import IP
from scapy.utils import PcapNgReader

checked: int = 0
wrong: int = 0
for frame in PcapNgReader(sys.argv[1]):
    if IP in frame:  # scapy has no ICRC for IPv6
        checked += 1
        wrong += frame[BTH].compute_icrc(b"") != frame.original[-4:]
print(f"{checked} checked, {wrong} wrong")
