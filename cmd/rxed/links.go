package main

// The network links are imported here, so that programs that embed the emulator do not depend on netlink.
import (
	_ "github.com/rxed-project/rxed/internal/link/tap" // link=tap
	_ "github.com/rxed-project/rxed/internal/link/udp" // link=udp
)
