-- For SQLite and PostgreSQL alike.
create table products (
    id bigint primary key,
    name text not null,
    category text not null,
    cents bigint not null,
    stock bigint not null,
    sold bigint not null default 0
);
create index products_by_category on products (category, id);

create table orders (product bigint not null references products, cents bigint not null);

with recursive numbers (n) as (select 1 union all select n + 1 from numbers where n < 1000)
insert into products (id, name, category, cents, stock)
select n, 'Product ' || n, case n % 3 when 0 then 'books' when 1 then 'games' else 'tools' end,
    1000 + 10 * n, 100
from numbers;
