package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	sayPrefix = "rxed: "
	sayIndent = "      "
)

// say prints a message of rxed's own on standard error. Only a terminal gets
// long lines wrapped, so that a log can be searched.
func say(format string, args ...any) {
	width := 0
	if size, err := unix.IoctlGetWinsize(unix.Stderr, unix.TIOCGWINSZ); err == nil {
		width = int(size.Col)
	}
	fmt.Fprint(os.Stderr, layOut(fmt.Sprintf(format, args...), width))
}

// layOut prefixes a message and indents its later lines. Width 0 means no wrapping.
func layOut(message string, width int) string {
	var lines []string
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		line = printable(strings.ReplaceAll(line, "\t", "  "))
		for room := width - len(sayPrefix); room > 0 && len(line) > room; {
			cut := strings.LastIndexByte(line[:room+1], ' ')
			if cut <= 0 {
				if cut = strings.IndexByte(line[room:], ' ') + room; cut < room {
					break
				}
			}
			lines, line = append(lines, line[:cut]), line[cut+1:]
		}
		if line != "" {
			lines = append(lines, line)
		}
	}
	return sayPrefix + strings.Join(lines, "\n"+sayIndent) + "\n"
}

// printable escapes what a terminal would obey rather than show.
func printable(text string) string {
	var b strings.Builder
	for _, r := range text {
		if unicode.IsGraphic(r) {
			b.WriteRune(r)
		} else {
			b.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		}
	}
	return b.String()
}
