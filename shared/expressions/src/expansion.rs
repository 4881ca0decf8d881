//! DataFusion rewrites `coalesce` and its kin as CASE, which names an argument twice. Nested, they double with each level.

use datafusion_common::tree_node::{Transformed, TreeNode, TreeNodeRecursion};
use datafusion_common::{Result, plan_err};
use datafusion_expr::Expr;
use datafusion_expr::expr::ScalarFunction;
use datafusion_functions::core::coalesce;

const MOST_NODES: u64 = 50_000;

/// Makes one `coalesce` of those that are nested directly. Their arguments must have been given one type.
pub fn flatten(expression: Expr) -> Result<Expr> {
    let flatten = |part: Expr| {
        let Some(arguments) = alternatives(&part) else { return Ok(Transformed::no(part)) };
        let all = arguments.iter().flat_map(|it| alternatives(it).unwrap_or(std::slice::from_ref(it)));
        Ok(Transformed::yes(coalesce().call(all.cloned().collect())))
    };
    Ok(expression.transform_up(flatten)?.data)
}

fn alternatives(expression: &Expr) -> Option<&[Expr]> {
    match expression {
        Expr::ScalarFunction(ScalarFunction { func, args }) if ["coalesce", "nvl"].contains(&func.name()) => Some(args),
        _ => None,
    }
}

pub fn check_size(expression: &Expr) -> Result<()> {
    if rewritten_size(expression)? > MOST_NODES {
        return plan_err!(
            "it has too many of coalesce, IN or BETWEEN inside one another. Written out, it would have more than \
             {MOST_NODES} parts, which is the limit"
        );
    }
    Ok(())
}

fn rewritten_size(expression: &Expr) -> Result<u64> {
    let mut sizes = Vec::new();
    expression.apply_children(|child| {
        rewritten_size(child).map(|size| sizes.push(size)).map(|()| TreeNodeRecursion::Continue)
    })?;
    let sum = |sizes: &[u64]| sizes.iter().fold(0, |sum: u64, size| sum.saturating_add(*size));
    let copied = match (expression, alternatives(expression)) {
        (_, Some(_)) => sum(sizes.split_last().map_or(&[], |(_, before)| before)),
        (Expr::Between(_), _) => sizes[0],
        // A short list becomes one comparison for each item.
        (Expr::InList(list), _) if list.list.len() <= 3 => sizes[0].saturating_mul(2),
        _ => 0,
    };
    Ok(sum(&[1, copied, sum(&sizes)]))
}
