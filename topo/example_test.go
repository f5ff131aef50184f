package topo_test

import (
	"fmt"
	"log"

	"github.com/halyard/halyard/topo"
)

func Example() {
	machine, err := topo.Discover(topo.Options{})
	if err != nil {
		log.Fatal(err)
	}
	for _, card := range machine.Accelerators {
		if nic, found := machine.NearestNIC(card.Place); found {
			fmt.Println(card.Name, nic.Name, topo.Between(card.Place, nic.Place))
		}
	}
}
