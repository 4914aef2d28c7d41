-- For PostgreSQL. A write that the shop does not make leaves a note of what to invalidate, in its
-- own transaction. The notification only says that there are notes.
create table cache_outbox (
    id bigint generated always as identity primary key,
    invalidation jsonb not null,
    due timestamptz not null default now(),
    tries integer not null default 0
);

create function outdate(invalidation jsonb) returns void language sql as $$
    insert into cache_outbox (invalidation) values (invalidation);
    notify cache_outbox;
$$;

create function outdate_product(product products) returns void language sql as $$
    select outdate(jsonb_build_object('function', 'product', 'key', jsonb_build_array(product.id)));
    select outdate(jsonb_build_object('function', 'stock', 'key', jsonb_build_array(product.id)));
    select outdate(jsonb_build_object('tag', jsonb_build_array('category', product.category)));
$$;

create function on_product_write() returns trigger language plpgsql as $$
begin
    if tg_op = 'TRUNCATE' then
        perform outdate(jsonb_build_object('clear', name))
        from unnest(array['product', 'stock', 'category']) as name;
    end if;
    if tg_op in ('UPDATE', 'DELETE') then
        perform outdate_product(old);
    end if;
    if tg_op = 'INSERT' or tg_op = 'UPDATE' and (old.id, old.category) <> (new.id, new.category) then
        perform outdate_product(new);
    end if;
    return null;
end
$$;

-- The shop invalidates its own writes, before it answers.
create trigger outdate after insert or update or delete on products for each row
when (current_setting('application_name') <> 'shop') execute function on_product_write();

create trigger outdate_all after truncate on products execute function on_product_write();
