package main

import (
	"fmt"
	"os/user"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/linux/daemon"
)

// deviceList is the value of --device. It checks each SPEC as it comes, so that an error names its place.
type deviceList []string

func (l *deviceList) Set(spec string) error {
	*l = append(*l, spec)
	return daemon.CheckDevices(*l)
}

func (l *deviceList) String() string { return strings.Join(*l, " ") }
func (l *deviceList) Type() string   { return "stringArray" }

func deviceFlag(cmd *cobra.Command, list *[]string) {
	cmd.Flags().Var((*deviceList)(list), "device",
		"emulate this device instead of the default three; may repeat\n"+
			"`SPEC` is MODEL[,name=NAME][,addr=IP[/BITS]]...[,link=local|udp|tap:IFNAME][,mtu=N][,vlan=ID]")
	_ = cmd.RegisterFlagCompletionFunc("device", // It fails only for an unknown flag.
		cobra.FixedCompletions(core.ModelNames(),
			cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace))
}

func onlyFlag(cmd *cobra.Command, names *[]string) {
	cmd.Flags().StringSliceVar(names, "only", nil, "show only the devices with these comma-separated `NAMES`")
	_ = cmd.RegisterFlagCompletionFunc("only",
		cobra.FixedCompletions([]string{"rxe0", "mlx4_0", "erdma_0"}, cobra.ShellCompDirectiveNoFileComp))
}

// userList is the value of --allow-user.
type userList []int

func (l *userList) Set(name string) error {
	id, err := strconv.ParseUint(name, 10, 32)
	if err != nil {
		found, err := user.Lookup(name)
		if err != nil {
			return fmt.Errorf("/etc/passwd has no user %q; give the numeric id", name)
		}
		return l.Set(found.Uid)
	}
	*l = append(*l, int(id))
	return nil
}

func (l *userList) String() string { return strings.Trim(fmt.Sprint([]int(*l)), "[]") }
func (l *userList) Type() string   { return "stringArray" }

func allowUserFlag(cmd *cobra.Command, list *[]int, usage string) {
	cmd.Flags().Var((*userList)(list), "allow-user", usage)
}

func pinFlag(cmd *cobra.Command, pin *bool) {
	cmd.Flags().BoolVar(pin, "pin", false,
		"move registered pages into memory that the daemon shares: faster, and as on a NIC")
}
