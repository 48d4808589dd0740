// Command cqct looks inside running systems.
package main

import (
	"os"

	"github.com/cqct/cqct/internal/cli"
)

func main() { os.Exit(cli.Main(os.Args[1:])) }
