//go:build linux

package stock

import (
	"slices"
	"strconv"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

// operations returns what the verifier must have exercised on a type of QP.
func operations(d harness.Device, argv []string) []string {
	ops := []string{"send", "send-imm"}
	if slices.Contains(argv, "ud") {
		return ops
	}
	ops = append(ops, "write", "write-imm")
	if slices.Contains(argv, "uc") {
		return ops
	}
	ops = append(ops, "read", "compare-swap", "fetch-add")
	if d.Has(harness.Windows) {
		ops = append(ops, "bind", "local-inv", "send-inv")
	}
	if d.Has(harness.AtomicWrite) {
		ops = append(ops, "atomic-write")
	}
	return ops
}

func TestVerifier(t *testing.T) {
	cases := []harness.Case{
		{Line: "--type rc"},
		{Line: "--type rc --events --gid 0 --mtu 256 --seed 2"},
		{Line: "--type rc --srq --mtu 1024 --seed 3", Needs: harness.SRQ},
		{Line: "--type uc", Needs: harness.UC},
		{Line: "--type ud", Needs: harness.UD},
		{Line: "--type ud --srq --events --gid 0 --seed 4", Needs: harness.UD | harness.SRQ},
	}
	for _, memory := range []string{"vm", "fd"} {
		t.Run("memory="+memory, func(t *testing.T) {
			if memory == "vm" {
				harness.NeedPtrace(t)
			}
			harness.ForCases(t, cases, func(t *testing.T, d harness.Device, argv []string) {
				h := harness.New(t)
				h.Setenv("RXED_MEMORY=" + memory)
				daemon := h.Serve()
				server, client := h.Verifier(argv...).With("--only", d.Name).Check()
				for _, op := range operations(d, argv) {
					if server.Verified()[op] == 0 || client.Verified()[op] == 0 {
						t.Errorf("%s was not verified both ways:\n%v\n%v", op, server, client)
					}
				}
				daemon.MustHaveCarried(d.Name, client.Verified()["requests"])
			})
		})
	}
}

func TestVerifierBetweenModels(t *testing.T) {
	for i, a := range harness.Models {
		for _, b := range harness.Models[i+1:] {
			for qpType, needs := range map[string]harness.Feature{"rc": 0, "uc": harness.UC, "ud": harness.UD} {
				if !a.Has(needs) || !b.Has(needs) {
					continue
				}
				t.Run(a.Name+"-"+b.Name+"-"+qpType, func(t *testing.T) {
					h := harness.New(t)
					daemon := h.Serve(harness.EveryModel...)
					_, client := h.Verifier("--type", qpType).Devices(a.Name, b.Name).Check()
					daemon.MustHaveCarried(a.Name, client.Verified()["requests"])
					daemon.MustHaveCarried(b.Name, client.Verified()["requests"])
				})
			}
		}
	}
}

// The indices of the PCI models have 16 bits.
func TestSmallQueueWrapsItsIndices(t *testing.T) {
	const requests = 70000
	harness.ForDevices(t, 0, func(t *testing.T, d harness.Device) {
		h := harness.New(t)
		h.Serve()
		pair := h.Verifier("--depth", "16", "--max-size", "300", "--ops", "send", "--requests", strconv.Itoa(requests))
		if _, client := pair.With("--only", d.Name).Check(); client.Verified()["send"] < requests {
			t.Errorf("want %d sends:\n%v", requests, client)
		}
	})
}

func TestVerifierNoticesOneWrongByte(t *testing.T) {
	h := harness.New(t)
	h.Serve()
	pair := h.Verifier()
	pair.Client = pair.Client.Args("--sabotage")
	server, _ := pair.Results()
	server.MustExit(1).MustMatch(`verifier: round \d+.*byte`)
}
