module example.com/acme

go 1.26.0
