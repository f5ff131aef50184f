package health

// fanOut bounds the links of a rank at each level of the tree.
const fanOut = 32

// tree decides who links to whom. Each rank links to the lowest live rank of its block, which
// is up to fanOut ranks of a machine; that one to the lowest of fanOut blocks; and that one to
// the lowest of all. So ranks that agree on who is alive agree on the tree.
type tree struct{ blocks []int } // by id

func newTree(members []Member) tree {
	type block struct{ machine, index int }
	t := tree{blocks: make([]int, len(members))}
	seen, numbers := map[int]int{}, map[block]int{}
	for id, member := range members {
		b := block{member.Machine, seen[member.Machine] / fanOut}
		seen[member.Machine]++
		if _, known := numbers[b]; !known {
			numbers[b] = len(numbers)
		}
		t.blocks[id] = numbers[b]
	}
	return t
}

// neighbours returns a rank's parent, unless it is the root, and its children.
func (t tree) neighbours(own int, alive func(id int) bool) (ids []int) {
	root := -1
	inBlock, inRow := make([]int, len(t.blocks)), make([]int, len(t.blocks)/fanOut+1) // 1 + the lowest live rank
	for id, block := range t.blocks {
		if id != own && !alive(id) {
			continue
		}
		if root < 0 {
			root = id
		}
		parent := root
		for _, lowest := range [...]*int{&inRow[block/fanOut], &inBlock[block]} {
			if *lowest == 0 {
				*lowest = id + 1
			} else {
				parent = *lowest - 1
			}
		}
		if id == own && parent != own {
			ids = append(ids, parent)
		} else if id != own && parent == own {
			ids = append(ids, id)
		}
	}
	return ids
}
