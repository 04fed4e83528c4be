package mlx4ring_test

import (
	"fmt"

	"github.com/rxed-project/rxed/queue/mlx4ring"
	"github.com/rxed-project/rxed/wire/roce"
)

// A provider writes a WQE and posts it, and a device finds it by its owner bit.
func ExamplePutSend() {
	type sge struct {
		Addr   uint64
		Length uint32
		Key    roce.Key
	}
	format := mlx4ring.SendFormat{Type: mlx4ring.RC}
	shape := mlx4ring.SendShape(format.Type, mlx4ring.Capacities{SendDepth: 4, SendSGEs: 1})
	ring := make([]byte, shape.Size())
	shape.Unpost(ring)

	wqe := shape.Entry(ring, 0)
	mlx4ring.PutSend(wqe, format, &mlx4ring.Send{Opcode: mlx4ring.OpRead, RemoteAddr: 64}, []sge{{Length: 8}}, nil)
	shape.Post(ring, 0, 1)

	var send mlx4ring.Send
	_, err := send.Decode(wqe, format)
	fmt.Println(shape.Posted(wqe[0], 0), send.Opcode, send.RemoteAddr, err)
	// Output: true RDMA READ 64 <nil>
}
