//go:build compat

package compat_test

import (
	"encoding/json"
	"flag"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/rxed-project/rxed/test/internal/harness"
)

var record = flag.String("record", "", "write the lists of this `release`, from an rxed built from its source")

// Today's rxed must show each name in a release's lists. It may show more.
func TestNames(t *testing.T) {
	forReleases(t, func(t *testing.T, r release) {
		h, source := harness.New(t), r.export(t)
		recording := *record == string(r)
		if recording {
			run(t, source, "make", "bin/rxed")
			h.Install(source + "/bin/rxed")
		}
		lists := observeDaemon(t, h, h.Install(buildClient(t, source)))
		lists["commands.txt"] = commands(h)
		lists["config-keys.txt"] = configKeys(t, h)
		for file, names := range lists {
			slices.Sort(names)
			if recording {
				must(t, os.WriteFile(r.path(file), []byte(strings.Join(slices.Compact(names), "\n")+"\n"), 0o644))
			}
			released, err := os.ReadFile(r.path(file))
			must(t, err)
			for name := range strings.SplitSeq(strings.TrimSpace(string(released)), "\n") {
				if !slices.Contains(names, name) {
					t.Errorf("%s has %q, and today's rxed does not", r.path(file), name)
				}
			}
		}
	})
}

var (
	commandSection = regexp.MustCompile(`(?m)^.*Commands:\n(  .*\n)+`)
	commandLine    = regexp.MustCompile(`(?m)^  (\S+)`)
	flagSection    = regexp.MustCompile(`(?m)^.*Flags:\n(  .*\n)+`)
	flagLine       = regexp.MustCompile(`(?m)^  (?:(-\w), |    )(--[\w-]+)( \S+)?`)
)

// commands lists a command, its flags, and the same for its subcommands, as their help gives them.
func commands(h *harness.Host, words ...string) []string {
	command := strings.Join(append([]string{"rxed"}, words...), " ")
	names := []string{command}
	help := h.Rxed(words...).Args("--help").Check().Stdout
	flags := strings.Join(flagSection.FindAllString(help, -1), "")
	for _, match := range flagLine.FindAllStringSubmatch(flags, -1) {
		short, long, value := match[1], match[2], ""
		if match[3] != "" {
			value = " VALUE"
		}
		names = append(names, command+" "+long+value)
		if short != "" {
			names = append(names, command+" "+short+value)
		}
	}
	subcommands := strings.Join(commandSection.FindAllString(help, -1), "")
	for _, match := range commandLine.FindAllStringSubmatch(subcommands, -1) {
		names = append(names, commands(h, slices.Concat(words, match[1:])...)...)
	}
	return names
}

// configKeys lists the keys that the daemon offers in place of an unknown one.
func configKeys(t *testing.T, h *harness.Host) []string {
	refusal := h.Rxed("serve", "--config", h.WriteFile("unknown.toml", []byte("zzzzzzzzzzzz = 1\n"))).Result()
	_, keys, ok := strings.Cut(refusal.MustFail().Stderr, "the keys are ")
	if !ok {
		t.Fatalf("the refusal lists no keys:\n%v", refusal)
	}
	return regexp.MustCompile(`[\w-]+`).FindAllString(keys, -1)
}

// observeDaemon lists JSON fields and metrics, while the client gives each optional field a reason to appear.
func observeDaemon(t *testing.T, h *harness.Host, client string) map[string][]string {
	port := harness.FreePort(t)
	h.Serve("--device", "rxe,addr=192.0.2.77", "--device", "mlx4,mode=infiniband", "--device", "erdma",
		"--metrics", port.String(), "--fault", "drop=1%,opcode=atomic", "--seed", "1")
	holder := h.Run(client, "-test.run", "TestHold").With("--report", "report.json").Start()
	holder.AwaitOutput("holding")
	names := slices.Concat(
		jsonFields(t, "status", []byte(h.Rxed("status", "--json").Check().Stdout)),
		jsonFields(t, "fault-list", []byte(h.Rxed("fault", "list", "--json").Check().Stdout)))
	series := metrics(t, port)
	holder.Signal(syscall.SIGTERM)
	holder.Wait().MustSucceed()
	names = append(names, jsonFields(t, "report", h.ReadFile("report.json"))...)
	return map[string][]string{"json-fields.txt": names, "metrics.txt": series}
}

// jsonFields lists the path and the type of each value in a document.
func jsonFields(t *testing.T, path string, document json.RawMessage) (names []string) {
	switch document[0] {
	case '{':
		var fields map[string]json.RawMessage
		must(t, json.Unmarshal(document, &fields))
		for name, value := range fields {
			names = append(names, jsonFields(t, path+"."+name, value)...)
		}
	case '[':
		var elements []json.RawMessage
		must(t, json.Unmarshal(document, &elements))
		for _, element := range elements {
			names = append(names, jsonFields(t, path+"[]", element)...)
		}
	case '"':
		return []string{path + " string"}
	case 't', 'f':
		return []string{path + " boolean"}
	case 'n':
	default:
		return []string{path + " number"}
	}
	return names
}

var (
	metricType   = regexp.MustCompile(`(?m)^# TYPE (rxed_.*)`)
	metricSeries = regexp.MustCompile(`(?m)^rxed_\w+(\{.*\})?`)
	deviceLabel  = regexp.MustCompile(`device="\w+"`)
)

// metrics lists each metric with its type, and each series with its labels.
func metrics(t *testing.T, port harness.Port) (names []string) {
	response, err := http.Get(fmt.Sprintf("http://127.0.0.1:%v/metrics", port))
	must(t, err)
	defer response.Body.Close()
	page, err := io.ReadAll(response.Body)
	must(t, err)
	for _, match := range metricType.FindAllStringSubmatch(string(page), -1) {
		names = append(names, match[1])
	}
	return append(names, metricSeries.FindAllString(deviceLabel.ReplaceAllString(string(page), "device"), -1)...)
}
