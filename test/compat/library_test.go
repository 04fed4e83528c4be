//go:build compat

package compat_test

import (
	"path/filepath"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

const apidiffVersion = "v0.0.0-20261211212107-2c960c75c82f"

func TestGoAPI(t *testing.T) {
	root, tools := harness.Root(t), t.TempDir()
	run(t, root, "env", "GOBIN="+tools, "go", "install", "golang.org/x/exp/cmd/apidiff@"+apidiffVersion)
	apidiff, today := filepath.Join(tools, "apidiff"), filepath.Join(tools, "today")
	run(t, root, apidiff, "-m", "-w", today, module)
	forReleases(t, func(t *testing.T, r release) {
		released := filepath.Join(t.TempDir(), "released")
		run(t, r.export(t), apidiff, "-m", "-w", released, module)
		if changes := run(t, root, apidiff, "-m", "-incompatible", released, today); changes != "" {
			t.Errorf("these changes break programs written for %s:\n%s", r, changes)
		}
	})
}

func TestReleasedLibraryTalksToTodaysDaemon(t *testing.T) {
	forReleases(t, func(t *testing.T, r release) {
		client := buildClient(t, r.export(t))
		for _, d := range harness.Devices {
			t.Run(d.Name, func(t *testing.T) {
				h := harness.New(t)
				harness.ReserveCPUs(t)
				daemon := h.Serve()
				test := h.Run(h.Install(client), "-test.v", "-test.skip", "TestHold").With("--only", d.Name)
				test.Result().MustSucceed().MustContain("--- PASS: TestConnect", "device "+d.Name)
				daemon.MustHaveCarried(d.Name, 1000)
				daemon.AwaitNoClients()
			})
		}
	})
}
