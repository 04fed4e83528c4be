package daemon

import (
	"net/netip"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rxed-project/rxed/internal/attach/sysfs"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/device"
	"github.com/rxed-project/rxed/internal/host/linux/server"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/internal/link/hostnet"
	"github.com/rxed-project/rxed/internal/nldev"
)

// netlinkSystem is the daemon as one process may see and change it. It implements [nldev.System].
type netlinkSystem struct {
	*Daemon
	view *sysfs.View
	// peer has the process's user, run and host.
	peer ib.Owner
}

func (d *Daemon) openNetlink(peer server.NetlinkPeer) (nldev.System, error) {
	trees := d.trees.of(peer.Host)
	if trees == nil {
		return nil, ib.Refuse(unix.ENOENT, "the process is on none of the cluster's hosts")
	}
	s := &netlinkSystem{Daemon: d, view: trees.Named(peer.View), peer: ib.Owner{UID: peer.UID, Host: peer.Host}}
	if s.view == nil {
		return nil, ib.Refuse(unix.ENOENT, "the daemon has no sysfs tree %q", peer.View)
	}
	if run, _ := d.core.Run(peer.Token); run != nil { // The run may have ended.
		s.peer.Run = &run.Run
	}
	return s, nil
}

// trusted reports whether the process could reach the daemon's memory anyway.
func (s *netlinkSystem) trusted() bool { return s.peer.UID == os.Geteuid() || s.peer.UID == 0 }

func (s *netlinkSystem) Devices() (devices []nldev.Device) {
	for _, d := range s.core.Devices() {
		if node := s.view.Node(d); node != "" && d.VisibleTo(&s.peer) {
			devices = append(devices, nldev.Device{Device: d, Node: node})
		}
	}
	return devices
}

func (s *netlinkSystem) Processes() (processes []nldev.Process) {
	trusted := s.trusted()
	for _, client := range s.core.Clients() {
		if owner := client.Owner(); owner.Host == s.peer.Host && (trusted || owner.UID == s.peer.UID) {
			processes = append(processes, client)
		}
	}
	return processes
}

func (s *netlinkSystem) InterfaceIndex(name string) uint32 { return s.interfaceIndex(name) }

func (s *netlinkSystem) mayChangeDevices() error {
	switch {
	case s.config.Linger > 0:
		return ib.Refuse(unix.EPERM, "this daemon started by itself, and other runs count on its devices; "+
			`use "rxed run --private" or "rxed serve"`)
	case !s.trusted():
		return ib.Refuse(unix.EPERM, "only root and the daemon's own user, %d, may change its devices", os.Geteuid())
	}
	return nil
}

func (s *netlinkSystem) AddLink(asked device.SoftLink, done func(error)) {
	err := s.mayChangeDevices()
	if err == nil && !s.view.Shows(asked.Name) {
		err = ib.Refuse(unix.EPERM, "--only would hide a device named %q", asked.Name)
	}
	if err == nil && s.peer.Host != "" {
		s.addHostLink(asked, done)
		return
	}
	if err == nil && s.follower == nil {
		s.follower, err = hostnet.Follow(s.loop, s.followInterfaces)
	}
	if err != nil {
		done(err)
		return
	}
	go func() {
		asked.VLAN = machineVLANs()[asked.Interface]
		interfaces, err := hostnet.Read()
		s.loop.Post(func() {
			if err != nil {
				done(ib.RefusalOf(err))
				return
			}
			s.addLink(asked, interfaces.Named(asked.Interface), done)
		})
	}()
}

func (d *Daemon) addLink(asked device.SoftLink, parent *hostnet.Interface, done func(error)) {
	if parent == nil {
		done(ib.Refuse(unix.ENODEV, "the daemon's network namespace has no interface %q", asked.Interface))
		return
	}
	added, err := d.core.AddLink(asked, addressesOf(parent))
	if err != nil {
		done(err)
		return
	}
	d.afterWriting(d.trees.of(added.Host).Add(added), func(err error) {
		if err != nil && slices.Contains(d.core.Devices(), added) { // No program could find it.
			d.deleteLink(added, func(error) { done(err) })
			return
		}
		done(err)
	})
}

func (s *netlinkSystem) DeleteLink(gone *device.Device, done func(error)) {
	if err := s.mayChangeDevices(); err != nil {
		done(err)
		return
	}
	s.deleteLink(gone, done)
}

func (d *Daemon) deleteLink(gone *device.Device, done func(error)) {
	if err := d.core.DeleteLink(gone); err != nil {
		done(err)
		return
	}
	d.afterWriting(d.trees.of(gone.Host).Remove(gone), done)
}

// afterWriting calls write off the loop, and then done on it.
func (d *Daemon) afterWriting(write func() error, done func(error)) {
	go func() {
		err := write()
		if err != nil {
			err = ib.RefusalOf(err)
		}
		d.loop.Post(func() { done(err) })
	}()
}

// followInterfaces keeps the addresses of added devices up to date.
func (d *Daemon) followInterfaces(interfaces hostnet.Interfaces) {
	for _, added := range d.core.Devices() {
		if added.Parent != "" {
			core.SetLinkAddresses(added, addressesOf(interfaces.Named(added.Parent)))
		}
	}
}

// addressesOf puts the link-local addresses last, since they need a zone. An interface that has gone has none.
func addressesOf(parent *hostnet.Interface) []netip.Addr {
	if parent == nil {
		return nil
	}
	var routable, linkLocal []netip.Addr
	for _, a := range parent.Addresses {
		if a.Addr().IsLinkLocalUnicast() {
			linkLocal = append(linkLocal, a.Addr())
		} else {
			routable = append(routable, a.Addr())
		}
	}
	return append(routable, linkLocal...)
}
