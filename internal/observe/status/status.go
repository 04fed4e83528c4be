// Package status lays out a daemon's status for people.
package status

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/wire/roce"
)

// view shows totals, or rates if it has an earlier sample.
type view struct {
	now *report.Status
	// seconds is the time since the earlier sample, or 0.
	seconds  float64
	counters map[string]map[string]uint64
	qps      map[roce.QPN]report.QP
}

// Render returns the status as tables. Given an earlier sample, traffic is shown as rates.
func Render(now, before *report.Status) string {
	v := view{now: now, counters: map[string]map[string]uint64{}, qps: map[roce.QPN]report.QP{}}
	if before != nil {
		v.seconds = now.UptimeSeconds - before.UptimeSeconds
		for _, d := range byPort(before.Devices) {
			v.counters[d.Name] = d.Counters
		}
		for _, c := range before.Clients {
			for _, qp := range c.QPs {
				v.qps[qp.QPN] = qp
			}
		}
	}
	uptime := time.Duration(now.UptimeSeconds) * time.Second
	sections := []string{
		fmt.Sprintf("pid %d, up %v, at %s\n", now.PID, uptime, printable(now.Socket)),
		v.devices(), v.gids(), v.troubles(), cmp.Or(v.clients(), "No clients.\n"), v.queuePairs(), v.listeners(),
		Faults(now.Faults),
	}
	return strings.Join(slices.DeleteFunc(sections, func(s string) bool { return s == "" }), "\n")
}

// byPort shows each port of a device that has several as a device of its own.
func byPort(devices []report.Device) (rows []report.Device) {
	for _, d := range devices {
		d.Name = onHost(d.Host, d.Name)
		if d.Ports == nil {
			rows = append(rows, d)
		}
		for _, p := range d.Ports {
			rows = append(rows, report.Device{
				Name: portName(d.Name, p.Number), Model: d.Model, Link: p.Link, Up: p.Up, MTU: p.MTU, LID: p.LID,
				GIDs: p.GIDs, Counters: p.Counters,
			})
		}
	}
	return rows
}

// onHost puts the host, if there is one, before a name.
func onHost(host, name string) string { return ib.DeviceName{Host: host, Name: name}.String() }

func pidOn(host string, pid int) string { return onHost(host, strconv.Itoa(pid)) }

func portName(device string, port uint8) string { return fmt.Sprintf("%s/%d", device, port) }

// placeOf names a QP's device, and its port if there is a choice.
func (v view) placeOf(qp *report.QP) string {
	if slices.ContainsFunc(v.now.Devices, func(d report.Device) bool { return d.Name == qp.Device && d.Ports != nil }) {
		return portName(qp.Device, qp.Port)
	}
	return qp.Device
}

func (v view) devices() string {
	t := table{{"DEVICE", "MODEL", "LINK", "PORT", "MTU", "SENT", "PACKETS", "RECEIVED", "PACKETS"}}
	for _, d := range byPort(v.now.Devices) {
		port := "down"
		if d.Up {
			port = "active"
		}
		gained := func(name string) uint64 { return growth(v.counters[d.Name][name], d.Counters[name]) }
		t.add(d.Name, d.Model, d.Link, port, strconv.Itoa(d.MTU),
			v.bytes(gained(report.BytesSent)), v.count(gained(report.PacketsSent)),
			v.bytes(gained(report.BytesReceived)), v.count(gained(report.PacketsReceived)))
	}
	return t.String()
}

// gids gives devices with equal tables one row.
func (v view) gids() string {
	t := table{{"DEVICE", "GIDS"}}
	for _, d := range byPort(v.now.Devices) {
		var slots []string
		for _, gid := range d.GIDs {
			slot := fmt.Sprintf("[%d] %v", gid.Index, gid.Address)
			if gid.RoCEv1 {
				slot += " (v1)"
			}
			if gid.VLAN != 0 {
				slot += " on " + gid.VLAN.String()
			}
			slots = append(slots, slot)
		}
		if d.LID != 0 {
			slots = append(slots, fmt.Sprintf("LID %d", d.LID))
		}
		list := cmp.Or(strings.Join(slots, "  "), "none")
		if i := slices.IndexFunc(t, func(row []string) bool { return row[1] == list }); i >= 0 {
			t[i][0] += ", " + d.Name
		} else {
			t.add(d.Name, list)
		}
	}
	return t.String()
}

// troubles lists the counters that stay at zero while all is well, unless they have.
func (v view) troubles() string {
	ordinary := []string{
		report.PacketsSent, report.PacketsReceived, report.BytesSent, report.BytesReceived,
		report.SendsPrefix + "success", report.ReceivesPrefix + "success",
	}
	t := table{{"DEVICE", "COUNTER", "TOTAL"}}
	for _, d := range byPort(v.now.Devices) {
		for _, name := range slices.Sorted(maps.Keys(d.Counters)) {
			total := d.Counters[name]
			if total == 0 || slices.Contains(ordinary, name) {
				continue
			}
			cell := strconv.FormatUint(total, 10)
			if gained := growth(v.counters[d.Name][name], total); v.seconds > 0 && gained > 0 {
				cell += " (" + v.count(gained) + ")"
			}
			t.add(d.Name, name, cell)
		}
	}
	return t.String()
}

func (v view) clients() string {
	t := table{{"PID", "COMMAND", "OBJECTS"}}
	for _, c := range v.now.Clients {
		var objects []string
		for _, kind := range slices.Sorted(maps.Keys(c.Objects)) {
			if n := c.Objects[kind]; n > 0 {
				objects = append(objects, fmt.Sprintf("%s=%d", kind, n))
			}
		}
		t.add(pidOn(c.Host, c.PID), c.Command, cmp.Or(strings.Join(objects, " "), "-"))
	}
	return t.String()
}

func (v view) queuePairs() string {
	t := table{{"QP", "PID", "DEVICE", "TYPE", "STATE", "PEER", "SQ", "RQ", "SENT", "RECEIVED"}}
	failures := table{{"QP", "LAST ERROR"}}
	for _, c := range v.now.Clients {
		for _, qp := range c.QPs {
			number, earlier := fmt.Sprintf("%#x", uint32(qp.QPN)), v.qps[qp.QPN]
			sent, received := growth(earlier.BytesSent, qp.BytesSent), growth(earlier.BytesReceived, qp.BytesReceived)
			t.add(number, pidOn(c.Host, c.PID), v.placeOf(&qp), qp.Type, qp.State, peer(qp.Peer),
				fill(qp.SendQueue), fill(qp.ReceiveQueue), v.bytes(sent), v.bytes(received))
			if qp.LastError != "" {
				failures.add(number, qp.LastError)
			}
		}
	}
	if len(failures) > 1 {
		return t.String() + "\n" + failures.String()
	}
	return t.String()
}

func peer(p *report.Peer) string {
	switch {
	case p == nil:
		return "-"
	case p.PID != 0:
		return fmt.Sprintf("%#x of pid %s", uint32(p.QPN), pidOn(p.Host, p.PID))
	case p.LID != 0:
		return fmt.Sprintf("%#x at LID %d", uint32(p.QPN), p.LID)
	}
	return fmt.Sprintf("%#x at %v", uint32(p.QPN), p.Address)
}

func fill(q *report.Queue) string {
	if q == nil {
		return "-"
	}
	return fmt.Sprintf("%d/%d", q.Used, q.Depth)
}

func (v view) listeners() string {
	t := table{{"LISTENER", "SPACE", "PID", "DEVICE", "BACKLOG"}}
	for _, l := range v.now.Listeners {
		t.add(netip.AddrPortFrom(l.Address, l.Port).String(), l.Space, pidOn(l.Host, l.PID), cmp.Or(l.Device, "any"),
			fmt.Sprintf("%d/%d", l.Waiting, l.Backlog))
	}
	return t.String()
}

// Faults returns a table of fault rules, or nothing if there are none.
func Faults(rules []report.Fault) string {
	t := table{{"FAULT", "RULE", "SCOPE", "SEED", "MATCHED", "FIRED"}}
	for _, r := range rules {
		seed, fired := "-", "never"
		if r.Seed != nil {
			seed = strconv.FormatUint(*r.Seed, 10)
		}
		if r.Fired > 0 {
			fired = strconv.FormatUint(r.Fired, 10)
		}
		t.add(strconv.Itoa(r.ID), r.Rule, string(r.Scope), seed, strconv.FormatUint(r.Matched, 10), fired)
	}
	return t.String()
}

// growth is 0 for a counter that has fallen: a new device or QP may have taken the name of the earlier one.
func growth(before, now uint64) uint64 { return now - min(now, before) }

func (v view) count(n uint64) string {
	if v.seconds > 0 {
		return fmt.Sprintf("%.0f/s", float64(n)/v.seconds)
	}
	return strconv.FormatUint(n, 10)
}

func (v view) bytes(n uint64) string {
	amount, per := float64(n), ""
	if v.seconds > 0 {
		amount, per = amount/v.seconds, "/s"
	}
	if amount < 1000 {
		return fmt.Sprintf("%.0f B%s", amount, per)
	}
	prefixes := "kMGTPE"
	for amount /= 1000; amount >= 1000 && len(prefixes) > 1; amount /= 1000 {
		prefixes = prefixes[1:]
	}
	return fmt.Sprintf("%.1f %cB%s", amount, prefixes[0], per)
}

// table is a heading and rows.
type table [][]string

func (t *table) add(cells ...string) {
	for i := range cells {
		cells[i] = printable(cells[i])
	}
	*t = append(*t, cells)
}

// String returns nothing for a table without rows.
func (t *table) String() string {
	if len(*t) < 2 {
		return ""
	}
	var b strings.Builder
	w := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	for _, row := range *t {
		fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	_ = w.Flush() // A Builder takes everything.
	return b.String()
}

// printable quotes text that a terminal would obey rather than show: a process chooses its own name.
func printable(text string) string {
	if strings.ToValidUTF8(text, "") != text ||
		strings.ContainsFunc(text, func(r rune) bool { return !strconv.IsGraphic(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// Screen returns what replaces a terminal's content with as much of the text as fits.
func Screen(text string, columns, rows int) string {
	const home, clearLine, clearRest = "\x1b[H", "\x1b[K", "\x1b[J"
	lines := strings.Split(strings.TrimSuffix(text, "\n"), "\n")
	if room := max(rows-1, 1); len(lines) > room {
		lines = append(lines[:room-1], fmt.Sprintf("... and %d more lines", len(lines)-room+1))
	}
	var b strings.Builder
	for _, line := range lines {
		runes := []rune(line)
		b.WriteString(string(runes[:min(len(runes), columns-1)]) + clearLine + "\n")
	}
	return home + b.String() + clearRest
}
