package fault

import (
	"errors"
	"net/netip"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link"
)

var names = Names{
	Devices: []string{"a", "b"}, Ports: []int{1, 2}, DoorbellLosers: []string{"b"},
	Verbs: []string{"create_qp", "reg_mr"}, Hosts: []string{"host1", "host2", "host3"},
}

var goodRules = map[string]func(Rule) bool{
	"drop":                         func(r Rule) bool { return r.Action == Drop && r.chance == 1 && !r.Random() },
	"drop=0.5%":                    func(r Rule) bool { return r.chance == 0.005 && r.Random() },
	"duplicate,chance=0%":          func(r Rule) bool { return r.Action == Duplicate && r.chance == 0 },
	"reorder,nth=3-":               func(r Rule) bool { return r.nth == span{3, everything.last} },
	"corrupt,psn=010-0x10,qp=0x12": func(r Rule) bool { return r.psn == span{10, 16} && r.qp == 18 && r.Random() },
	"delay=2ms,jitter=50us": func(r Rule) bool {
		return r.delay == 2*time.Millisecond &&
			r.jitter == 50*time.Microsecond
	},
	"rate=1.5Gbit,device=b":            func(r Rule) bool { return r.bitsPerSecond == 1.5e9 && r.device == "b" },
	"partition=::ffff:1.0.0.1-1.0.0.2": func(r Rule) bool { return r.ends[0] == netip.MustParseAddr("1.0.0.1") },
	"fail=ibv_reg_mr":                  func(r Rule) bool { return r.verb == "reg_mr" && r.errno == syscall.ENOMEM },
	"fail=create_qp,errno=eperm":       func(r Rule) bool { return r.errno == syscall.EPERM },
	"complete=IBV_WC_RETRY_EXC_ERR":    func(r Rule) bool { return r.status == ib.RetryExceeded },
	"qp-error,opcode=write":            func(r Rule) bool { return r.opcode.name == "write" },
	"port-down,after=1s,for=2s": func(r Rule) bool {
		return r.after == time.Second &&
			r.during == 2*time.Second
	},
	"lose-doorbells,device=b": func(r Rule) bool { return r.Action.DeviceWide() },
	"move-gid=3-7,port=2":     func(r Rule) bool { return r.move == link.GIDMove{From: 3, To: 7} && r.port == 2 },
	"partition=host1+host3-host2,from=host2": func(r Rule) bool {
		return r.cuts("host2", "host3") && !r.cuts("host3", "host2")
	},
	"timescale=60": func(r Rule) bool { return r.scale == 60 },
}

// badRules have a ^ before the place that the error must name.
var badRules = map[string]string{
	"^":                                 "choose from drop, duplicate,",
	"^dorp=5%":                          `unknown action "dorp"; choose from drop,`,
	"drop=^5":                           "not a chance",
	"drop=^101%":                        "not a chance",
	"drop=^NaN%":                        "not a chance",
	"drop=5%,chance=^1%":                "given twice",
	"drop,^":                            `has no key ""`,
	"drop,^delay=1ms":                   "as a rule of its own",
	"drop,^errno=EIO":                   "choose from device, qp, opcode, psn, nth, chance, after, for",
	"drop,nth=1,^nth=2":                 "given twice",
	"drop,^nth":                         "needs a value",
	"drop,nth=^0":                       "starts at 1",
	"drop,nth=^5-3":                     "not a number or a range",
	"drop,psn=^16777216":                "the largest value is 16777215",
	"drop,psn=^16777216-":               "the largest value is 16777215",
	"drop,qp=^0":                        "not a QP number",
	"drop,device=^c":                    "choose from a, b",
	"drop,opcode=^put":                  "choose from send, write, read",
	"^delay":                            "as in delay=2ms",
	"delay=^2":                          "not a time",
	"delay=^-2ms":                       "not a time",
	"rate=^10mb":                        "kbit, mbit and gbit",
	"partition=^1.0.0.1":                "not two IP addresses",
	"partition=^1.0.0.1-::1":            "different IP versions",
	"fail=^post_send":                   "choose from create_qp, reg_mr",
	"fail=reg_mr,errno=^12":             "choose from EACCES",
	"complete=^SUCCESS":                 "choose from LOC_LEN_ERR",
	"complete=GENERAL_ERR,opcode=^ack":  "choose from send, write, read, atomic",
	"^fatal=1":                          "takes no value",
	"lose-doorbells,device=^a":          "never loses doorbells; choose from b",
	"port-down,port=^3":                 "no device has a port 3",
	"drop,port=2,device=^a":             "a has no port 2",
	"drop,port=^0":                      "not a port number",
	"fatal,^port=1":                     "has no key",
	"move-gid=^3-32":                    "two different GID indices up to 31",
	"crash=^host4":                      "the cluster has host1 to host3",
	"partition=^host1-host1":            "on both sides",
	"partition=host1-host2,^nth=1":      "also cuts TCP",
	"partition=host1-host2,from=^host3": "on neither side",
	"timescale=^0":                      "not a factor",
}

func TestParse(t *testing.T) {
	for text, holds := range goodRules {
		if rule, err := Parse(text, names); err != nil || !holds(rule) {
			t.Errorf("%q gave %+v, %v", text, rule, err)
		}
	}
	for marked, words := range badRules {
		text := strings.Replace(marked, "^", "", 1)
		_, err := Parse(text, names)
		if syntax, ok := errors.AsType[*SyntaxError](err); !ok || syntax.Offset != strings.Index(marked, "^") ||
			!strings.Contains(err.Error(), words) {
			t.Errorf("%q: got %v, want %q", marked, err, words)
		}
	}
	if _, err := Parse("lose-doorbells", Names{}); err == nil {
		t.Error("a rule that no device can follow was accepted")
	}
}

// FuzzRule holds that any text is refused at a place within it, or is a rule that can be carried out and taken back.
func FuzzRule(f *testing.F) {
	for text := range goodRules {
		f.Add(text)
	}
	for text := range badRules {
		f.Add(strings.Replace(text, "^", "", 1))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if _, err := Parse(text, names); err != nil {
			if syntax, ok := errors.AsType[*SyntaxError](err); !ok || syntax.Offset < 0 || syntax.Offset > len(text) {
				t.Fatalf("the error has no place: %#v", err)
			}
			return
		}
		w := newWorld(t)
		rule := w.add(1, nil, text)[0]
		for range 3 {
			w.send(4)
			w.pass(maxTime)
		}
		w.Remove(rule)
		w.pass(3 * maxTime)
		w.pass(time.Second)
		w.arrived = nil
		w.send(2)
		if len(w.arrived) != 2 || w.watchers != nil || w.FailsRequests() || w.losing != 0 {
			t.Fatalf("the removed rule left something behind: %v arrived", w.arrived)
		}
	})
}
