package devinfo

import (
	"fmt"
	"html"
	"slices"
	"strings"

	"github.com/halyard/halyard/internal/base/format"
	"github.com/halyard/halyard/internal/cli/cmdline"
	"github.com/halyard/halyard/topo"
)

// The picture's measures, in pixels. Its font is a monospaced one, so text can be fitted.
const (
	margin      = 20
	boxHeight   = 38
	rowHeight   = 44
	groupGap    = 6
	partWidth   = 160
	columnWidth = partWidth + 30
	deviceWidth = 340
	linkRoom    = 60 // before a device, for its link's speed
	nvLinkRoom  = 170
	barWidth    = 28
	glyphWidth  = 7.3
	padding     = 8
)

const styles = `<style>
text { font: 12px "DejaVu Sans Mono", Menlo, Consolas, monospace; fill: #1f2937 }
.title { font-weight: bold } .detail { fill: #4b5563 } .small { font-size: 10px; fill: #4b5563 } .end { text-anchor: end }
rect { fill: #f3f4f6; stroke: #9ca3af } path { fill: none; stroke: #9ca3af; stroke-width: 1.5 }
rect.paper { fill: #fff; stroke: none } rect.node { fill: #fef3c7; stroke: #d97706 } path.node { stroke: #d97706; stroke-width: 4 }
rect.gpu { fill: #dcfce7; stroke: #16a34a } rect.nic { fill: #dbeafe; stroke: #2563eb }
rect.down { fill: #fff; stroke: #dc2626; stroke-dasharray: 4 3 } path.nvlink { stroke: #16a34a; stroke-width: 2 }
</style>
`

// canvas is the body of an SVG, and how far it reaches.
type canvas struct {
	strings.Builder
	width, height int
}

// draw pictures the PCI tree from left to right, and the links between cards to the right of it.
func draw(w wiring) string {
	var c canvas
	root := buildTree(w)
	devicesX := margin + root.depth()*columnWidth + linkRoom
	c.width, c.height = devicesX+deviceWidth+margin, root.place(margin-columnWidth, devicesX, margin)+margin/2
	for i := 1; i < len(root.below); i++ {
		c.path("node", "M%d %d V%d", margin+partWidth/2, root.below[i-1].y, root.below[i].y)
	}
	var cards []*part
	root.walk(func(p *part) {
		for _, child := range p.below {
			c.path("pcie", "M%d %d h%d V%d H%d", p.x+partWidth, p.y, (columnWidth-partWidth)/2, child.y, child.x)
		}
		switch {
		case p.device != nil:
			c.device(p)
		case slices.Contains(root.below, p):
			c.box("node", p, partWidth, p.title, p.detail)
		default:
			c.box("bridge", p, partWidth, p.title, p.detail)
		}
		if p.device != nil && p.device.card != nil {
			cards = append(cards, p)
		}
	})
	c.cardLinks(cards, devicesX+deviceWidth)
	if len(w.Devices) == 0 {
		c.text("detail", devicesX, margin+boxHeight/2+4, "No accelerator or RDMA NIC was found.")
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%d" height="%d" viewBox="0 0 %[1]d %[2]d">`+"\n"+
		"<title>Sockets, switches, devices and links</title>\n"+`%s<rect class="paper" width="100%%" height="100%%"/>`+"\n%s</svg>\n",
		c.width, c.height, styles, c.String())
}

func (c *canvas) device(p *part) {
	e, class := p.device, p.device.Kind
	detail := format.Names(e.Devices)
	if e.card == nil {
		detail = e.network
		if !slices.ContainsFunc(e.Ports, topo.Port.Active) {
			class = "down"
		}
	}
	c.box(class, p, deviceWidth, e.Label+" "+e.Name, strings.TrimSpace(busID(e.BusID)+"  "+detail))
	c.text("small", p.x-linkRoom+2, p.y-4, e.Link.String())
}

// cardLinks joins cards to one bar for all NVSwitches, to one for a full mesh of xGMI, and else to each other by arcs.
func (c *canvas) cardLinks(cards []*part, edge int) {
	onXGMI := only(cards, func(p *part) bool { return p.device.XGMIPeers != nil })
	mesh := len(onXGMI) > 2 && !slices.ContainsFunc(onXGMI, func(p *part) bool { return len(p.device.XGMIPeers) != len(onXGMI)-1 })
	for i, a := range cards {
		for apart, b := range cards[i+1:] {
			from, to := a.device.card, b.device.card
			if from.NVML != nil && to.NVML != nil && from.NVML.LinksTo(*to.NVML) > 0 {
				c.arc(edge, a, b, apart, fmt.Sprint("NV", from.NVML.LinksTo(*to.NVML)))
			} else if !mesh && slices.Contains(from.XGMIPeers, to.BusID) {
				c.arc(edge, a, b, apart, xgmiLabel)
			}
		}
	}
	switched := only(cards, func(p *part) bool { return p.device.card.NVML != nil && p.device.card.NVML.SwitchLinks > 0 })
	barX := edge + nvLinkRoom - 2*barWidth
	if len(switched) > 0 {
		c.bar("NVSwitches", edge, barX, switched, func(p *part) string { return fmt.Sprint("NV", p.device.card.NVML.SwitchLinks) })
		barX += 3 * barWidth
	}
	if mesh {
		c.bar("xGMI mesh", edge, barX, onXGMI, func(*part) string { return xgmiLabel })
	}
}

func (c *canvas) arc(edge int, a, b *part, apart int, label string) {
	reach := nvLinkRoom * (2*apart + 1) / (2*apart + 4) // wider, the more cards it passes
	c.path("nvlink", "M%d %d c%d 0 %[3]d %[4]d 0 %[4]d", edge, a.y, reach, b.y-a.y)
	class, x := "small", edge+reach*3/4+3
	if apart == 0 { // inside, clear of the wider arcs
		class, x = "small end", x-6
	}
	c.text(class, x, (a.y+b.y)/2+3, label)
	c.width = edge + nvLinkRoom
}

func (c *canvas) bar(title string, edge, x int, cards []*part, label func(*part) string) {
	for _, card := range cards {
		c.path("nvlink", "M%d %d H%d", edge, card.y, x)
		c.text("small end", x-padding, card.y-4, label(card))
	}
	top := cards[0].y - boxHeight/2
	height := max(cards[len(cards)-1].y+boxHeight/2-top, 100)
	c.width, c.height = x+2*barWidth, max(c.height, top+height+margin)
	fmt.Fprintf(c, `<rect class="gpu" x="%d" y="%d" width="%d" height="%d" rx="5"/>`+"\n", x, top, barWidth, height)
	fmt.Fprintf(c, `<text class="title" text-anchor="middle" transform="translate(%d %d) rotate(90)">%s</text>`+"\n", x+barWidth/2-4, top+height/2, title)
}

// box cuts its two lines to fit, and has them whole as a tooltip.
func (c *canvas) box(class string, at *part, width int, title, detail string) {
	fmt.Fprintf(c, `<g><title>%s</title><rect class="%s" x="%d" y="%d" width="%d" height="%d" rx="5"/>`+"\n",
		html.EscapeString(cmdline.Printable(title+", "+detail)), class, at.x, at.y-boxHeight/2, width, boxHeight)
	room := int(float64(width-2*padding) / glyphWidth)
	c.text("title", at.x+padding, at.y-3, shorten(title, room))
	c.text("detail", at.x+padding, at.y+12, shorten(detail, room))
	fmt.Fprintln(c, "</g>")
}

func shorten(text string, room int) string {
	glyphs := []rune(cmdline.Printable(text))
	if len(glyphs) > room {
		glyphs = append(glyphs[:room-1], '…')
	}
	return string(glyphs)
}

func (c *canvas) text(class string, x, y int, text string) {
	if text != "" {
		fmt.Fprintf(c, `<text class="%s" x="%d" y="%d">%s</text>`+"\n", class, x, y, html.EscapeString(cmdline.Printable(text)))
	}
}

func (c *canvas) path(class, steps string, numbers ...any) {
	fmt.Fprintf(c, `<path class="%s" d="%s"/>`+"\n", class, fmt.Sprintf(steps, numbers...))
}
