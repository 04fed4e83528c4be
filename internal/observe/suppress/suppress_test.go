package suppress

import (
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"

	"github.com/rxed-project/rxed/emulator/report"
)

var finding = report.Finding{ID: "in-use", Command: "my server", Device: "rxe0", Sites: []report.Site{{Frames: []report.Frame{
	{Function: "Pool::operator[](int, char*)", File: "/src/pool.cc"}, {Function: "main"},
}}}}

func read(t *testing.T, text string) List {
	t.Helper()
	list, err := Read("known", strings.NewReader(text))
	if err != nil {
		t.Fatal(err)
	}
	return list
}

func TestEntriesNarrowByTheirWords(t *testing.T) {
	for line, want := range map[string]bool{
		"in-use":                                       true,
		"[in-use]  # as the message shows it":          true,
		"cq-overrun":                                   false,
		"in-use command=my?server device=rxe*":         true,
		"in-use command=my":                            false,
		"in-use command=my* device=mlx4_0":             false,
		"in-use function=main":                         true,
		"in-use function=Pool::operator[](*":           true,
		"in-use function=ma.n":                         false,
		"in-use file=pool.cc file=/src/*":              true,
		"in-use # function=nowhere":                    true,
		Line(&finding, "Pool::operator[](int, char*)"): true,
	} {
		list := read(t, line)
		if got := list.Match(&finding); got != want || (len(list.Unused()) == 0) != want {
			t.Errorf("%q: matched is %t, and %d entries are unused", line, got, len(list.Unused()))
		}
	}
}

func TestAFileReadsHoweverItWasSaved(t *testing.T) {
	const text = "# known\r\n\r\n\tin-use\u00a0command=my?server \r\ncq-overrun"
	utf16, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(text)
	for _, saved := range []string{text, "\ufeff" + text, utf16, strings.ReplaceAll(text, "\r\n", "\r")} {
		list := read(t, saved)
		if !list.Match(&finding) || len(list) != 2 || list.Unused()[0].Place != "known:4" {
			t.Errorf("%q gave %+v", saved, list)
		}
	}
}

func TestABadLineIsRefusedWithItsNumber(t *testing.T) {
	for line, words := range map[string]string{
		"cq_overun":                    `known:2: no finding has the id "cq_overun"; the nearest are cq-overrun, `,
		"in-use cq-overrun":            `known:2: "cq-overrun" is not of the form KEY=GLOB`,
		"in-use func=main":             `known:2: the key "func" is none of command, `,
		`in-use command="my server"`:   "known:2: command=\"my has quotes",
		"in-use command=\xff":          "known:2: ",
		strings.Repeat("#", maxSize+1): "larger than the 1024 KiB",
	} {
		if _, err := Read("known", strings.NewReader("\n"+line)); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%.40q: got %v, want %q", line, err, words)
		}
	}
}
