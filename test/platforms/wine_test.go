//go:build platforms

package platforms_test

import (
	"regexp"
	"strings"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

var uneventful = regexp.MustCompile(`(?m)^\s*(=== |--- PASS|PASS).*\n`)

// The tests of the portable packages, the behaviour suite among them, built for Windows.
func TestWine(t *testing.T) {
	const withTests = "{{if or .TestGoFiles .XTestGoFiles}}{{.Dir}}{{end}}"
	windows := []string{"env", "CGO_ENABLED=0", "GOOS=windows", "GOARCH=amd64"}
	dirs := harness.InCheckout(t, append(windows, "sh", "-c", `go list -f "$0" $(scripts/portable-packages)`, withTests)...)
	if dirs == "" {
		t.Fatal("no portable package has tests")
	}
	h := harness.NewIsolated(t)
	// Wine takes a while to make its prefix, so all the tests share one.
	const script = `export WINEDEBUG=-all WINEPREFIX=/work/prefix; [ -d prefix ] || mkdir prefix
		cd "/src/$0" && wine /work/test.exe -test.v -test.timeout 10m; status=$?; wineserver -k; exit $status`
	for dir := range strings.Lines(dirs) {
		pkg := strings.TrimPrefix(strings.TrimSpace(dir), harness.Root(t)+"/")
		t.Run(pkg, func(t *testing.T) {
			harness.InCheckout(t, append(windows, "go", "test", "-c", "-trimpath", "-vet=off", "-o", h.Path("test.exe"), "./"+pkg)...)
			r := inDebian(t, h.For(t), "sh", "-c", script, pkg).Result()
			t.Logf("%d passed\n%s", strings.Count(r.Stdout, "--- PASS"), uneventful.ReplaceAllString(r.Stdout, ""))
			r.MustSucceed().MustContain("--- PASS")
		})
	}
}
