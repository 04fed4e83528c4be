package core

import (
	"slices"

	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/objects"
)

// maxEscapes bounds the escapes that a run keeps.
const maxEscapes = 4

// NoteEscape says that the run has started a program that cannot see the devices.
func (r *Run) NoteEscape(e ib.Escape) {
	if len(r.escapes) < maxEscapes && !slices.Contains(r.escapes, e) {
		r.escapes = append(r.escapes, e)
	}
}

// Usage says how far a run has used the devices.
func (c *Core) Usage(r *Run) ib.Usage {
	usage := ib.Usage{Openers: r.Openers, Escapes: slices.Clone(r.escapes)}
	contexts := slices.DeleteFunc(c.objects.Contexts(), func(x *objects.Context) bool { return x.Owner.Run != &r.Run })
	attached := map[*ib.Owner]bool{}
	for _, name := range c.devicesOf(r) {
		traffic := *r.TrafficOn(name)
		for _, context := range contexts {
			if context.Device.FullName() == name {
				attached[context.Owner] = true
				context.AddLiveTraffic(&traffic)
			}
		}
		usage.Traffic = append(usage.Traffic, traffic)
	}
	for _, client := range c.clients {
		if owner := client.Owner(); attached[owner] || owner.Run == &r.Run && c.cm.IDs(owner) > 0 {
			usage.Attached = append(usage.Attached, ib.Process{PID: owner.PID, Command: owner.Command})
		}
	}
	return usage
}

// devicesOf names the devices that a run can see, and then the deleted ones that it has opened.
func (c *Core) devicesOf(r *Run) (names []ib.DeviceName) {
	for _, d := range c.devices {
		if d.VisibleTo(&ib.Owner{Run: &r.Run, Host: d.Host}) {
			names = append(names, d.FullName())
		}
	}
	for _, name := range r.CountedDevices() {
		if !slices.Contains(names, name) {
			names = append(names, name)
		}
	}
	return names
}
