package main

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/control/admin"
	"github.com/rxed-project/rxed/internal/observe/status"
)

const ruleHelp = `A RULE is ACTION[=VALUE][,KEY=VALUE]...

Packets  drop[=5%]  duplicate[=5%]  reorder[=5%]  corrupt[=5%]
         delay=2ms[,jitter=1ms]  rate=100mbit  partition=10.0.0.1-10.0.0.2
Verbs    fail=reg_mr[,errno=ENOMEM]  complete=REM_ACCESS_ERR  qp-error
Devices  port-down  fatal  lose-doorbells
Hosts    partition=host1-host2[,from=host1]  isolate=host2  crash=host2
Time     timescale=60  unlucky

What     device=rxe0  qp=0x12  opcode=write  psn=0-3  host=host2  from=host1  to=host2
Which    nth=3  nth=3-5  nth=3-  chance=5%
When     after=1s  for=200ms`

const seedAdvice = "to repeat these faults, add --seed %d (the same packets then meet the same faults; " +
	"which packets are sent, nth= and after= still depend on timing)"

// seed is the value of --seed.
type seed struct {
	value uint64
	given bool
}

func (s *seed) Set(text string) (err error) {
	s.value, err = strconv.ParseUint(text, 10, 64)
	if err != nil {
		return errors.New("a seed is a whole number from 0 up")
	}
	s.given = true
	return nil
}

func (s *seed) String() string { return "" }
func (s *seed) Type() string   { return "uint64" }

func seedFlag(cmd *cobra.Command) *seed {
	s := &seed{value: uint64(rand.Uint32())} //nolint:gosec // It needs to differ, not to be secret.
	cmd.Flags().Var(s, "seed",
		"make the fault rules' random choices from the seed `N` (default a new one, which is printed)")
	return s
}

// unknown reports whether the user must be told the seed to repeat these rules' choices.
func (s *seed) unknown(rules []report.Fault) bool {
	return !s.given && slices.ContainsFunc(rules, func(r report.Fault) bool { return r.Seed != nil })
}

// faultOptions holds --fault and --seed.
type faultOptions struct {
	rules []string
	seed  *seed
}

// daemonSeed returns the seed for a daemon that the command starts for itself. It is 0, so that the
// daemon draws a secret one, unless the user knows this one or may want to repeat the run.
func (o *faultOptions) daemonSeed() uint64 {
	if len(o.rules) == 0 && (o.seed == nil || !o.seed.given) {
		return 0
	}
	return cmp.Or(o.seed.value, math.MaxUint64)
}

func (o *faultOptions) feature(cmd *cobra.Command) startFeature {
	cmd.Flags().StringArrayVar(&o.rules, "fault", nil,
		"inject faults by this `RULE`, such as drop=5%; may repeat; see \"rxed fault --help\"")
	o.seed = seedFlag(cmd)
	return o.start
}

func (o *faultOptions) start(s *session) (finish func() error, err error) {
	if len(o.rules) == 0 {
		return nil, nil
	}
	request := admin.NewFaults{Rules: o.rules, Seed: o.seed.value}
	if !s.private {
		request.Run = s.token
	}
	added, err := admin.AddFaults.Call(s.conn, request)
	if err != nil {
		return nil, err
	}
	if o.seed.unknown(added) {
		s.note(seedAdvice, o.seed.value)
	}
	return func() error {
		for _, rule := range added {
			// "rxed fault remove" or the daemon's end may have taken the rule.
			if last, err := admin.RemoveFaults.Call(s.conn, []int{rule.ID}); err == nil {
				s.note("%v", last[0])
			}
		}
		return nil
	}, nil
}

func faultCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "fault",
		Short: "Inject faults into a running daemon",
		Long:  "Add, list and remove the fault rules of a running daemon.\n\n" + ruleHelp,
		Example: `  rxed fault add drop=5% delay=2ms,opcode=ack
  rxed fault add port-down,device=rxe0,for=3s
  rxed fault remove --all`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	daemon := targetFlag(cmd)
	cmd.AddCommand(faultAddCommand(daemon), faultListCommand(daemon), faultRemoveCommand(daemon))
	return cmd
}

func faultAddCommand(daemon *target) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "add RULE...",
		Short: "Add rules, and print their ids",
		Long:  "Add all of the rules or none, and print their ids. They apply to every client.\n\n" + ruleHelp,
		Args:  cobra.MinimumNArgs(1),
	}
	seed := seedFlag(cmd)
	cmd.RunE = daemon.connected(func(conn *admin.Conn, rules []string) error {
		added, err := admin.AddFaults.Call(conn, admin.NewFaults{Rules: rules, Seed: seed.value})
		if seed.unknown(added) {
			say(seedAdvice, seed.value)
		}
		for _, rule := range added {
			fmt.Println(rule.ID)
		}
		return err
	})
	return cmd
}

func faultListCommand(daemon *target) *cobra.Command {
	cmd := &cobra.Command{Use: "list", Short: "List the rules, and how often each has fired", Args: cobra.NoArgs}
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = daemon.connected(func(conn *admin.Conn, _ []string) error {
		rules, err := admin.ListFaults.Call(conn, admin.Empty{})
		switch {
		case err != nil:
		case *asJSON:
			err = printJSON(rules, true)
		case len(rules) == 0:
			_, err = fmt.Println("No fault rules.")
		default:
			_, err = fmt.Print(status.Faults(rules))
		}
		return err
	})
	return cmd
}

func faultRemoveCommand(daemon *target) *cobra.Command {
	cmd := &cobra.Command{Use: "remove {ID... | --all}", Short: "Remove rules, and say how often each fired"}
	all := cmd.Flags().Bool("all", false, "remove every rule that does not belong to a run")
	var ids []int
	cmd.Args = func(_ *cobra.Command, args []string) error {
		if *all == (len(args) > 0) {
			return errors.New("give either the ids of rules or --all")
		}
		for _, arg := range args {
			id, err := strconv.Atoi(arg)
			if err != nil {
				return fmt.Errorf(`%q is not an id; "rxed fault list" shows them`, arg)
			}
			ids = append(ids, id)
		}
		return nil
	}
	cmd.RunE = daemon.connected(func(conn *admin.Conn, _ []string) error {
		if *all {
			rules, err := admin.ListFaults.Call(conn, admin.Empty{})
			if err != nil {
				return err
			}
			for _, rule := range rules {
				if rule.Scope == report.ScopeDaemon {
					ids = append(ids, rule.ID)
				}
			}
		}
		removed, err := admin.RemoveFaults.Call(conn, ids)
		for _, rule := range removed {
			fmt.Println(rule)
		}
		return err
	})
	return cmd
}
