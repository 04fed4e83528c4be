package verbs_test

import (
	"runtime"
	"testing"

	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/verbstest"
)

// ownSocket is that of the daemon that TestMain has started, if any.
var ownSocket string

// defaultHost is the daemon or the kernel that TestMain chose. Other systems have neither.
func defaultHost(tb testing.TB) verbs.Host {
	if runtime.GOOS == "linux" {
		return verbs.Host{Socket: ownSocket}
	}
	return verbstest.NewFabric(tb).Host()
}

// onEachHost runs f on the Linux daemon and in process, where specs choose the devices, or else outside.
func onEachHost(t *testing.T, f func(t *testing.T, host verbs.Host), specs ...string) {
	if outside() {
		f(t, verbs.DefaultHost())
		return
	}
	if runtime.GOOS == "linux" {
		t.Run("daemon", func(t *testing.T) { f(t, verbstest.NewFabric(t, specs...).Host()) })
	}
	t.Run("in-process", func(t *testing.T) { f(t, verbstest.Config{Devices: specs, InProcess: true}.NewFabric(t).Host()) })
}

// onEachDevice runs f with a connected RC pair on each device of each host.
func onEachDevice(t *testing.T, f func(s *scene, a, b *peer)) {
	onEachHost(t, func(t *testing.T, host verbs.Host) {
		for _, device := range devicesOf(t, host) {
			t.Run(device.Name, func(t *testing.T) {
				s := &scene{T: t, ctx: patience(t), fabric: verbstest.Attach(t, host)}
				a, b := s.newPeer(device.Name, verbs.QPConfig{}), s.newPeer(device.Name, verbs.QPConfig{})
				s.connect(a, b)
				f(s, a, b)
			})
		}
	}, "rxe", "mlx4", "mlx5", "erdma")
}
