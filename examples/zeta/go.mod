module example.com/zeta

go 1.26.0
