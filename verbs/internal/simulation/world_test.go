package simulation_test

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"slices"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rxed-project/rxed/emulator/report"
	"github.com/rxed-project/rxed/internal/core"
	"github.com/rxed-project/rxed/internal/host/inproc"
	"github.com/rxed-project/rxed/internal/ib"
	"github.com/rxed-project/rxed/verbs"
	"github.com/rxed-project/rxed/verbs/cm"
	"github.com/rxed-project/rxed/verbs/internal/direct"
)

const (
	token          = "simulation"
	numPrograms    = 4
	maxConnections = 6
)

var devices = []struct{ name, model, addr string }{
	{"rxe0", "rxe", "192.0.2.1"}, {"mlx4_0", "mlx4", "192.0.2.2"}, {"erdma_0", "erdma", "192.0.2.3"},
}

// world is one emulator with its programs, and the source of all choices.
type world struct {
	*testing.T
	*rand.Rand
	host        *inproc.Host
	programs    []*program
	connections []*connection
	// fault is the packet or device rule that is in force, or 0.
	fault int
}

// program is a client with one open device.
type program struct {
	client *direct.Client
	host   verbs.Host
	addr   string
	device *verbs.Device
	pd     *verbs.PD
	dead   bool
}

func newWorld(t *testing.T, seed uint64, packets io.Writer) *world {
	w := &world{T: t, Rand: rand.New(rand.NewPCG(seed, 0))}
	config := inproc.Config{Seed: seed}
	for _, d := range devices {
		config.Devices = append(config.Devices, fmt.Sprintf("%s,addr=%s,mtu=%d", d.model, d.addr, pick(w, 1024, 4096)))
	}
	w.host = must(inproc.Start(config))(w)
	t.Cleanup(w.host.Close)
	options := ib.Run{Token: token, Strict: w.chance(4)}
	must(core.Ask(w.host, func(c *core.Core) (*core.Run, error) { return c.BeginRun(options) }))(w)
	if packets != nil {
		stop := must(core.CaptureTo(w.host, packets))(w)
		t.Cleanup(func() { must(stop())(w) })
	}
	for i := range numPrograms {
		w.programs = append(w.programs, w.newProgram(i))
	}
	return w
}

func (w *world) newProgram(index int) *program {
	d := devices[index%len(devices)]
	p := &program{client: direct.NewClient(w.host, token, w.Uint64()), addr: d.addr}
	p.host = verbs.Host(p.client.Host())
	p.device = must(p.host.Open(d.name))(w)
	p.pd = must(p.device.AllocPD())(w)
	return p
}

func must[T any](v T, err error) func(*world) T {
	return func(w *world) T {
		w.Helper()
		w.check(err)
		return v
	}
}

func (w *world) check(err error) {
	if err != nil {
		w.Helper()
		w.Fatal(err)
	}
}

func pick[T any](w *world, among ...T) T { return among[w.IntN(len(among))] }

func (w *world) chance(oneIn int) bool { return w.IntN(oneIn) == 0 }

// trace tells the history of a replay.
func (w *world) trace(format string, args ...any) {
	if *onlySeed != 0 {
		w.Logf("%s %s", time.Now().Format("04:05.000000"), fmt.Sprintf(format, args...))
	}
}

// step does one random thing.
func (w *world) step() {
	defer synctest.Wait()
	if len(w.connections) == 0 || len(w.connections) < maxConnections && w.chance(12) {
		w.connect()
		return
	}
	c := pick(w, w.connections...)
	e := pick(w, c.a, c.b)
	switch n := w.IntN(200); {
	case n < 85:
		e.post()
	case n < 110:
		e.postReceives(1 + w.IntN(depth))
	case n < 145:
		e.poll()
	case n < 175:
		time.Sleep(time.Duration(w.Int64N(int64(pick(w, time.Millisecond, 100*time.Millisecond)))))
	case n < 183:
		w.changeFault()
	case n < 188:
		e.disturb()
	case n < 191:
		w.failAVerb(e.program)
	case n < 195:
		w.close(c)
	case n < 198:
		e.doom()
	default:
		w.kill(w.IntN(numPrograms))
	}
}

func (w *world) addFault(rule string) int {
	w.trace("fault %s", rule)
	seed := w.Uint64()
	return must(core.Ask(w.host, func(c *core.Core) (report.Fault, error) { return c.AddFault(rule, seed) }))(w).ID
}

func (w *world) removeFault(id int) {
	must(core.Ask(w.host, func(c *core.Core) (report.Fault, error) { return c.RemoveFault(id) }))(w)
}

// changeFault ends the fault in force, or starts one that a reliable connection must survive.
func (w *world) changeFault() {
	if w.fault != 0 {
		w.trace("fault ends")
		w.removeFault(w.fault)
		w.fault = 0
		return
	}
	for _, c := range w.connections {
		c.lossy = true
	}
	w.fault = w.addFault(pick(w,
		"drop=3%", "drop=5%,opcode=ack", "duplicate=10%", "reorder=10%", "corrupt=3%", "delay=1ms,jitter=1ms", "rate=100mbit",
		"port-down,for=50ms,device="+pick(w, devices...).name, "lose-doorbells,device=erdma_0,for=5ms",
		"unlucky", "ecn", "ecn=20%",
	))
}

func (w *world) failAVerb(p *program) {
	defer w.removeFault(w.addFault("fail=reg_mr,nth=1,errno=ENOSPC"))
	if _, err := p.pd.AllocMR(1, 0); !errors.Is(err, syscall.ENOSPC) {
		w.Fatalf("a registration that was to fail gave %v", err)
	}
	w.check(must(p.pd.AllocMR(1, 0))(w).Close())
}

func (w *world) connect() {
	a, b := pick(w, w.programs...), pick(w, w.programs...)
	c := &connection{kind: pick(w, verbs.RC, verbs.RC, verbs.RC, verbs.UC, verbs.UD), lossy: w.fault != 0}
	if !slices.Contains(a.device.Info().QPTypes, c.kind) || !slices.Contains(b.device.Info().QPTypes, c.kind) {
		c.kind = verbs.RC
	}
	if c.kind == verbs.RC && w.fault == 0 && w.chance(3) {
		w.dial(c, a, b)
	} else {
		c.a, c.b = w.createEnd(c, a), w.createEnd(c, b)
		c.a.face(c.b)
		c.b.face(c.a)
	}
	c.a.peer, c.b.peer = c.b, c.a
	w.connections = append(w.connections, c)
	w.trace("%v connects %v and %v", c.kind, c.a, c.b)
}

// dial connects by rdma_cm.
func (w *world) dial(c *connection, from, to *program) {
	listener := must(cm.Config{Host: &to.host, QP: qpConfig(verbs.RC)}.Listen(to.addr + ":0"))(w)
	defer listener.Close()
	accepted := make(chan *cm.Conn, 1)
	go func() {
		conn, err := listener.Accept(w.Context())
		if err != nil {
			w.Error(err)
		}
		accepted <- conn
	}()
	synctest.Wait()
	active := must(cm.Config{Host: &from.host, QP: qpConfig(verbs.RC)}.Dial(w.Context(), listener.Addr().String()))(w)
	passive := <-accepted
	synctest.Wait()
	c.a, c.b = w.newEnd(c, from, active.PD(), active.QP(), active), w.newEnd(c, to, passive.PD(), passive.QP(), passive)
}

// kill ends a program with all that it has under way, and starts another in its place.
func (w *world) kill(index int) {
	p := w.programs[index]
	w.trace("program %d dies", index)
	p.client.Kill()
	p.dead = true
	synctest.Wait()
	var orphaned []*connection
	for _, c := range w.connections {
		if c.a.program == p || c.b.program == p {
			c.doomed, orphaned = true, append(orphaned, c)
			c.a.freezeIfDead()
			c.b.freezeIfDead()
		}
	}
	for _, c := range orphaned {
		w.close(c)
	}
	w.check(p.device.Close())
	w.programs[index] = w.newProgram(index)
}

func (w *world) close(c *connection) {
	w.trace("closing %v and %v", c.a, c.b)
	c.settle()
	w.connections = slices.DeleteFunc(w.connections, func(other *connection) bool { return other == c })
	c.a.close()
	c.b.close()
}

// finish closes everything, and requires the core to hold nothing and to have found no luck.
func (w *world) finish() {
	for len(w.connections) > 0 {
		w.close(w.connections[0])
	}
	for _, p := range w.programs {
		w.check(p.device.Close())
	}
	if status := must(core.Status(w.host, true))(w); len(status.Clients) > 0 || len(status.Listeners) > 0 {
		w.Errorf("left behind: %+v, %+v", status.Clients, status.Listeners)
	}
	for _, found := range must(core.Ask(w.host, func(c *core.Core) ([]report.Finding, error) { return c.Findings(), nil }))(w) {
		if found.Severity == report.SeverityStrict {
			w.Errorf("a correct program was told: %v", found)
		}
	}
}
