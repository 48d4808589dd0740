package cqct_test

import (
	"context"
	"fmt"

	"github.com/cqct/cqct"
)

func ExampleInterp_Launch() {
	in := cqct.New(cqct.Config{})
	defer func() { _ = in.Close() }()
	must(0, in.Define("target", must(in.Launch("/bin/sh", "-c", "exit 7"))))
	fmt.Println(must(in.Eval(context.Background(), `target.cont().status`)).Int())
	// Output: 7 <nil>
}
