package main

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/control/proto"
)

// release is set by make.
var release string

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version",
		Args:  cobra.NoArgs,
		Run:   func(*cobra.Command, []string) { fmt.Println("rxed", version()) },
	}
}

func version() string {
	name := release
	if name == "" {
		name = "devel"
		if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
			name = info.Main.Version
		}
	}
	return fmt.Sprintf("%s (protocol %d, %s, %s/%s)",
		name, proto.Version, runtime.Version(), runtime.GOOS, runtime.GOARCH)
}
