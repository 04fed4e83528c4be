package verbs

import (
	"github.com/rxed-project/rxed/verbs/internal/libibverbs"
	"github.com/rxed-project/rxed/verbs/internal/provider"
	"github.com/rxed-project/rxed/verbs/internal/provider/erdma"
	"github.com/rxed-project/rxed/verbs/internal/provider/mlx4"
	"github.com/rxed-project/rxed/verbs/internal/provider/mlx5"
	"github.com/rxed-project/rxed/verbs/internal/provider/rxe"
)

// providers holds the provider of each device model.
var providers = map[string]provider.Open{
	"rxe":   rxe.Open,
	"mlx4":  mlx4.Open,
	"mlx5":  mlx5.Open,
	"erdma": erdma.Open,

	libibverbs.Model: libibverbs.Open,
}
