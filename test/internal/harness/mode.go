//go:build linux

package harness

import (
	_ "embed" // for the known mistakes
	"os"
)

// envMode names the variable that makes every "rxed run" of a test harsher: "strict", "unlucky" or "pin".
const envMode = "RXED_TEST_MODE"

//go:embed testdata/known.txt
var knownMistakes []byte

// modeFlags returns the flags that the mode adds. Notes are no failure then, so the verdict judges in place of silence.
func (h *Host) modeFlags() []string {
	h.t.Helper()
	var harsher string
	switch mode := os.Getenv(envMode); mode {
	case "":
		return nil
	case "pin":
		return []string{"--pin"}
	case "strict":
		harsher = "--strict"
	case "unlucky":
		harsher = "--fault=unlucky"
	default:
		h.t.Fatalf("%s is %q, and must be strict, unlucky or pin", envMode, mode)
	}
	return []string{harsher, "--quiet", "--fail-on=error", "--suppress=" + h.WriteFile("known-mistakes", knownMistakes)}
}
