package main

import (
	"fmt"
	"os"
	"strconv"
	"strings"
	"time"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/observe/logqueue"
)

const (
	sayPrefix = "rxed: "
	sayIndent = "      "
)

// sayLimit is how long a message waits for the reader of standard error.
const sayLimit = 2 * time.Second

// standardError holds the messages that a full pipe has not taken yet. Those left at the exit are lost.
var standardError = logqueue.NewQueue(
	func(text string) { fmt.Fprint(os.Stderr, text) },
	func(count int) {
		fmt.Fprintf(os.Stderr, "%sdropped %s, which nobody read in time\n", sayPrefix, counted(count, "message"))
	},
)

// say prints a message of rxed's own on standard error, which cannot hold rxed up for long.
// Only a terminal gets long lines wrapped, so that a log can be searched.
func say(format string, args ...any) {
	width := 0
	if size, err := unix.IoctlGetWinsize(unix.Stderr, unix.TIOCGWINSZ); err == nil {
		width = int(size.Col)
	}
	standardError.Put(layOut(fmt.Sprintf(format, args...), width))
	standardError.Flush(sayLimit)
}

// layOut prefixes a message and indents its later lines. Width 0 means no wrapping.
func layOut(message string, width int) string {
	var lines []string
	for line := range strings.SplitSeq(strings.TrimSpace(message), "\n") {
		line = printable(strings.ReplaceAll(line, "\t", "  "))
		for room := width - len(sayPrefix); room > 0 && len(line) > room; {
			cut := strings.LastIndexByte(line[:room+1], ' ')
			if cut <= 0 {
				cut = strings.IndexByte(line[room:], ' ') + room
				if cut < room {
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

func counted(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
