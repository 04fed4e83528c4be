package config

import (
	"fmt"
	"strings"

	"github.com/agnivade/levenshtein"
	"github.com/spf13/pflag"
)

// suggestKey names the key that was probably meant, or else all of them.
func suggestKey(unknown string, flags *pflag.FlagSet) string {
	const maxEdits = 2
	plain := strings.TrimLeft(strings.ReplaceAll(strings.ToLower(unknown), "_", "-"), "-")
	var keys []string
	best, fewest := "", maxEdits+1
	flags.VisitAll(func(flag *pflag.Flag) {
		if settable(flag) {
			keys = append(keys, flag.Name)
			if edits := levenshtein.ComputeDistance(plain, flag.Name); edits < fewest {
				best, fewest = flag.Name, edits
			}
		}
	})
	if best != "" {
		return fmt.Sprintf("did you mean %q?", best)
	}
	return "the keys are " + strings.Join(keys, ", ")
}

// syntaxHint guesses what the writer of a line that is not TOML had in mind.
func syntaxHint(line, problem string) string {
	key, value, assigns := strings.Cut(line, "=")
	key, value = strings.TrimSpace(key), strings.TrimSpace(value)
	switch {
	case strings.ContainsAny(line, "“”‘’"):
		return `; use straight quotes (")`
	case strings.Contains(line, "\u00a0"):
		return "; the line has a no-break space"
	case strings.Contains(problem, "already"):
		return fmt.Sprintf(`; give several values as a list: %s = ["...", "..."]`, key)
	case strings.ContainsAny(key, `"'[]`):
		return ""
	case !assigns || strings.ContainsAny(key, ": "):
		return `; write key = "value"`
	case value != "" && !strings.ContainsAny(value, `"'[`):
		return fmt.Sprintf("; text needs quotes: %s = %q", key, value)
	}
	return ""
}
