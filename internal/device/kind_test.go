package device

import "testing"

func TestOnlyRxeDevicesHaveNamesThatStartWithRxe(t *testing.T) {
	for _, c := range []struct {
		prefix, name string
		works        bool
	}{{RxePrefix, "rxed", true}, {RxePrefix, "soft0", false}, {"mlx4_", "rxed", false}, {"mlx4_", "soft0", true}} {
		kind := Kind{Prefix: c.prefix, Configure: func(map[string]string) (Model, error) { return nil, nil }}
		if _, err := kind.New(c.name, nil); (err == nil) != c.works {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}
